"""`status.modelStatus`: how far the newest revision of the model has come."""

from collections.abc import Sequence

from serving.api.conditions import Condition
from serving.api.status import FailureInfo, FailureReason, ModelCopies, ModelState, ModelStatus, TransitionStatus
from serving.diagnosis.pods import CRASHED, DOWNLOADING, OUT_OF_MEMORY, Diagnosis, is_live
from serving.kube.objects import is_ready
from serving.kube.shapes import PodState
from serving.render.errors import SpecError

# The CRD allows no others.
_SPEC_REASONS: tuple[FailureReason, ...] = ("RuntimeNotRecognized", "RuntimeDisabled", "NoSupportingRuntime")


def invalid_spec(error: SpecError, stored: ModelStatus | None) -> ModelStatus:
    status = _state("FailedToLoad", "InvalidSpec", stored)
    if stored and "copies" in stored:
        status["copies"] = stored["copies"]
    reason: FailureReason = next((each for each in _SPEC_REASONS if each == error.reason), "InvalidPredictorSpec")
    return {**status, "lastFailureInfo": {"reason": reason, "message": str(error)}}


def model_status(
    stored: ModelStatus | None,
    pods: Sequence[PodState],
    *,
    done: bool,
    diagnosis: Diagnosis | None,
    blocker: Condition | None,
) -> ModelStatus:
    """`pods` are the predictor's. `blocker` is a failure that waiting will not mend, and `diagnosis` its detail."""
    copies = ModelCopies(failedCopies=0, totalCopies=sum(is_live(pod) and is_ready(pod) for pod in pods))
    if blocker:
        has_crashed = blocker.reason in (CRASHED, OUT_OF_MEMORY)
        failure = FailureInfo(reason="ModelLoadFailed" if has_crashed else "RuntimeUnhealthy", message=blocker.message)
        if diagnosis and diagnosis.exit_code:
            failure["exitCode"] = diagnosis.exit_code
        return {**_state("FailedToLoad", "BlockedByFailedLoad", stored), "copies": copies, "lastFailureInfo": failure}
    if done:
        return {**_state("Loaded", "UpToDate", stored), "copies": copies}
    is_downloading = diagnosis and diagnosis.reason == DOWNLOADING
    return {**_state("Loading" if is_downloading else "Pending", "InProgress", stored), "copies": copies}


def _state(target: ModelState, transition: TransitionStatus, stored: ModelStatus | None) -> ModelStatus:
    """A model that has once been loaded stays the active one, whatever becomes of its successor."""
    before: ModelState = stored["states"].get("activeModelState", "") if stored and "states" in stored else ""
    active = target if target == "Loaded" else before
    return {"transitionStatus": transition, "states": {"activeModelState": active, "targetModelState": target}}
