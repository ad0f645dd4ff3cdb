"""`status.modelStatus`: how far the newest revision of the model has come."""

from collections.abc import Sequence

from serving.api.conditions import Condition
from serving.diagnosis.pods import CRASHED, DOWNLOADING, OUT_OF_MEMORY, Diagnosis, is_live
from serving.kube.objects import Manifest, is_ready
from serving.render.errors import SpecError

# The CRD allows no others.
_SPEC_REASONS = ("RuntimeNotRecognized", "RuntimeDisabled", "NoSupportingRuntime")


def invalid_spec(error: SpecError, stored: Manifest) -> Manifest:
    reason = error.reason if error.reason in _SPEC_REASONS else "InvalidPredictorSpec"
    copies = {"copies": stored["copies"]} if "copies" in stored else {}
    return (
        _state("FailedToLoad", "InvalidSpec", stored)
        | copies
        | {"lastFailureInfo": {"reason": reason, "message": str(error)}}
    )


def model_status(
    stored: Manifest, pods: Sequence[Manifest], *, done: bool, diagnosis: Diagnosis | None, blocker: Condition | None
) -> Manifest:
    """`pods` are the predictor's. `blocker` is a failure that waiting will not mend, and `diagnosis` its detail."""
    copies = {"copies": {"failedCopies": 0, "totalCopies": sum(is_live(pod) and is_ready(pod) for pod in pods)}}
    if blocker:
        reason = CRASHED if blocker.reason in (CRASHED, OUT_OF_MEMORY) else "RuntimeUnhealthy"
        exit_code = {"exitCode": diagnosis.exit_code} if diagnosis and diagnosis.exit_code else {}
        failure = {"lastFailureInfo": {"reason": reason, "message": blocker.message, **exit_code}}
        return _state("FailedToLoad", "BlockedByFailedLoad", stored) | copies | failure
    if done:
        return _state("Loaded", "UpToDate", stored) | copies
    return (
        _state("Loading" if diagnosis and diagnosis.reason == DOWNLOADING else "Pending", "InProgress", stored) | copies
    )


def _state(target: str, transition: str, stored: Manifest) -> Manifest:
    """A model that has once been loaded stays the active one, whatever becomes of its successor."""
    active = "Loaded" if target == "Loaded" else (stored.get("states") or {}).get("activeModelState", "")
    return {"transitionStatus": transition, "states": {"activeModelState": active, "targetModelState": target}}
