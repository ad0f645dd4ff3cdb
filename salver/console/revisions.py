"""What a service's status says of its revisions: each one's share, and any trouble that leaves it Ready."""

from serving.api.conditions import Condition
from serving.api.inference_service import InferenceService
from serving.api.status import ServingObject, TrafficTarget
from serving.kube.objects import Manifest
from serving.plan.revisions import CREATED, READY
from serving.plan.rollout import ROLLED_OUT
from serving.plan.status import CANARIES_READY
from serving.plan.traffic import TRAFFIC_SPLIT

_STABLE_TAG = "prev"
_FALSE_IN_TROUBLE = (ROLLED_OUT, CANARIES_READY, TRAFFIC_SPLIT, "LatestDeploymentReady")


def traffic_split(service: InferenceService) -> list[Manifest]:
    """The predictor's revisions or canaries. `runsAs` is the Deployment or Knative revision that has the pods."""
    status, stable = service.status, service.component_name("predictor")
    predictor = (status.get("components") or {}).get("predictor") or {}
    targets = predictor.get("traffic") or ()
    is_split = any(target.get("tag") == _STABLE_TAG for target in targets)

    def share(target: TrafficTarget) -> Manifest:
        name, is_latest = target.get("revisionName", ""), target.get("latestRevision")
        is_stable = target.get("tag") == _STABLE_TAG or bool(is_latest and not is_split)
        # The stable Deployment keeps its name, whichever revision it runs.
        runs_as = stable if is_stable and service.recorded_mode == "Standard" else name
        role = "latest" if is_latest else target.get("tag", "")
        return _share(name, role, target.get("percent"), runs_as, is_stable=is_stable)

    if targets:
        return list(map(share, targets))
    running = {each.predictor.name: service.predictor_name(each.predictor) for each in service.spec.canary}
    canaries = [
        _share(name := each.get("name", ""), "canary", each.get("trafficPercent"), running.get(name, name))
        for each in status.get("canaryStatuses") or ()
    ]
    rest = 100 - sum(canary["percent"] for canary in canaries)
    return [_share("predictor", "stable", rest, stable, is_stable=True), *canaries]


def rollout_warning(manifest: ServingObject, service: InferenceService) -> Manifest | None:
    """Why the service does not serve all that its spec asks for."""
    for type_ in _FALSE_IN_TROUBLE:
        condition = Condition.of(manifest, type_)
        if condition.status == "False" or condition.reason == "CanaryNotReady":
            return {"reason": condition.reason or type_, "message": condition.message}
    # A named canary that was aborted keeps its pods, so every condition is True.
    if any(name.endswith("-aborted") for name in service.status.get("annotations") or ()):
        return {"reason": "Aborted", "message": Condition.of(manifest, TRAFFIC_SPLIT).message}
    return None


def runs_its_spec(service: InferenceService) -> bool:
    """Whether the predictor that serves is known to be the one in the spec, as far as the status names revisions."""
    predictor = (service.status.get("components") or {}).get("predictor") or {}
    is_split = any(target.get("tag") == _STABLE_TAG for target in predictor.get("traffic") or ())
    return not is_split and predictor.get(READY) in (None, predictor.get(CREATED))


def _share(name: str, role: str, percent: int | None, runs_as: str, *, is_stable: bool = False) -> Manifest:
    return {"name": name, "role": role, "percent": percent or 0, "runsAs": runs_as, "isStable": is_stable}
