"""Whether a Deployment serves its current template, and if not, why."""

import re
from collections.abc import Sequence

from serving.api.conditions import Condition
from serving.diagnosis.pods import FATAL, Diagnosis, diagnose_pods
from serving.kube.objects import is_observed, key_of, labels_of
from serving.kube.shapes import Deployment, PodState

DEPLOYING = "Deploying"

_AVAILABLE = "MinimumReplicasAvailable"
_BLOCKING = (*FATAL, "FailedCreate", "ProgressDeadlineExceeded", "MissingCRD")

# The Deployment controller names its newest ReplicaSet in the Progressing message, and nowhere else in status.
# Reading it there saves caching every ReplicaSet of the cluster.
_NEWEST_REPLICA_SET = re.compile(r'(?i)replica ?set "[^"]*-([a-z0-9]+)"')


def deployment_readiness(
    deployment: Deployment | None, pods: Sequence[PodState], *, was_ready: bool = False, needs_all: bool = False
) -> Condition:
    """Ready once it is available, and then for as long as any pod serves, unless a request `needs_all` of them."""
    if deployment is None:
        return Condition("Ready", "Unknown", DEPLOYING, "The Deployment has not been created yet.")
    available = availability(deployment)
    progressing, refused = Condition.of(deployment, "Progressing"), Condition.of(deployment, "ReplicaFailure")
    # Kubernetes withdraws Available whenever the count goes up, though no fewer pods serve than before.
    has_been_up = was_ready or progressing.reason == "NewReplicaSetAvailable"
    if has_been_up and not needs_all and not available.is_true and is_serving(deployment):
        available = Condition("Ready", "True", _AVAILABLE)
    diagnosis = _diagnose_newest(deployment, pods)
    if not is_observed(deployment):
        # A failure on record may belong to the template before this one. But a change of scale mends nothing.
        was_failing = refused.is_true or progressing.status == "False" or (diagnosis and diagnosis.fatal)
        return available if available.is_true and not was_failing else _deploying(deployment)

    if refused.is_true:
        return _not_ready(refused.reason, refused.message)
    if diagnosis and diagnosis.fatal:
        aside = "\nPods of the previous revision still serve." if is_serving(deployment) else ""
        return _not_ready(diagnosis.reason, diagnosis.message + aside)
    if progressing.status == "False":
        return _not_ready(progressing.reason, f"{progressing.message} {diagnosis.message if diagnosis else ''}".strip())
    if available.status == "False":
        return _not_ready(diagnosis.reason, diagnosis.message) if diagnosis else available
    return available if available.is_true else _deploying(deployment)


def availability(deployment: Deployment) -> Condition:
    """Its Available condition, which a `maxUnavailable` as large as its count makes True without a single pod."""
    available = Condition.of(deployment, "Available").as_type("Ready")
    if available.is_true and not is_serving(deployment) and deployment["spec"].get("replicas") != 0:
        return _not_ready("MinimumReplicasUnavailable", f"Deployment {key_of(deployment).name} has no pod that serves.")
    return available


def diagnose_rollout(deployment: Deployment, pods: Sequence[PodState]) -> Diagnosis | None:
    """What is wrong with the pods of the Deployment's current template."""
    return _diagnose_newest(deployment, pods) if is_observed(deployment) else None


def _diagnose_newest(deployment: Deployment, pods: Sequence[PodState]) -> Diagnosis | None:
    if named := _NEWEST_REPLICA_SET.search(Condition.of(deployment, "Progressing").message):
        pods = [pod for pod in pods if labels_of(pod).get("pod-template-hash") == named[1]]
    return diagnose_pods(pods)


def is_blocked(readiness: Condition) -> bool:
    """Not Ready for a reason that waiting will not mend."""
    return readiness.status == "False" and readiness.reason in _BLOCKING


def is_serving(deployment: Deployment | None) -> bool:
    """Some pod takes requests, of whichever revision."""
    return bool(deployment and (deployment.get("status") or {}).get("availableReplicas"))


def is_rolled_out(deployment: Deployment | None) -> bool:
    """Only pods of the current template are left, and one of them serves unless none is wanted."""
    if deployment is None or not is_observed(deployment):
        return False
    status = deployment["status"]
    only_current = status.get("updatedReplicas", 0) == status.get("replicas", 0)
    return only_current and (is_serving(deployment) or deployment["spec"].get("replicas") == 0)


def is_complete(deployment: Deployment) -> bool:
    """It has as many pods as it wants, all of the current template and all available."""
    status = deployment.get("status", {})
    counts = {status.get("replicas", 0), status.get("updatedReplicas", 0), status.get("availableReplicas", 0)}
    return is_observed(deployment) and counts == {deployment["spec"]["replicas"]}


def _deploying(deployment: Deployment) -> Condition:
    return Condition(
        "Ready", "Unknown", DEPLOYING, f"Waiting for Deployment {key_of(deployment).name} to start its pods."
    )


def _not_ready(reason: str, message: str) -> Condition:
    return Condition("Ready", "False", reason, message)
