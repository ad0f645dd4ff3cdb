"""How far a resource has come, as `salver up` needs to know it: done, worth waiting for, or not."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from salver.local.resources import pod_label
from serving.api.inference_service import INFERENCE_SERVICE, is_stopped
from serving.diagnosis.pods import CANNOT_START, CRASHED, OUT_OF_MEMORY, diagnose_pods, is_live
from serving.kube.objects import (
    Manifest,
    annotations_of,
    condition_of,
    controller_of,
    is_ready,
    key_of,
    labels_of,
    true_condition,
)
from serving.scale_to_zero.records import ACTIVATOR_PODS
from serving.trained_model.api import TRAINED_MODEL

_FATAL = {CRASHED, OUT_OF_MEMORY, CANNOT_START, "Unschedulable"}
_MODEL_WAITS = {"Loading", "Asking", "InferenceServiceNotReady"}


class State(Enum):
    DONE = "done"
    WORKING = "working"
    IDLE = "idle"
    """Not done, and nothing of its own is under way. It may be waiting for another resource, or for ever."""
    FAILED = "failed"


class Progress(NamedTuple):
    state: State
    message: str = ""


def progress_of(resource: Manifest, deployments: Sequence[Manifest], pods: Sequence[Manifest]) -> Progress:
    """Pods are looked at too, because just after a start every status still describes the cluster's last run."""
    status = resource.get("status") or {}
    ready = condition_of(resource, "Ready") or {}
    if status.get("observedGeneration") != resource["metadata"]["generation"]:
        return Progress(State.WORKING, "Waiting for the manager.")
    if is_stopped(annotations_of(resource)):
        return Progress(State.DONE if true_condition(resource, "Stopped") else State.WORKING, "Stopped.")

    label, namespace = pod_label(resource), key_of(resource).namespace
    pods = [
        pod for pod in pods if key_of(pod).namespace == namespace and label in labels_of(pod).items() and is_live(pod)
    ]
    if TRAINED_MODEL.describes(resource):
        return _model_progress(resource, ready, pods)

    model = status.get("modelStatus", {})
    message = ready.get("message") or ready.get("reason") or ""
    if ready.get("reason") in _FATAL or model.get("transitionStatus") in ("BlockedByFailedLoad", "InvalidSpec"):
        return Progress(State.FAILED, message or model.get("lastFailureInfo", {}).get("message", ""))
    own = [each for each in deployments if (controller_of(each) or {}).get("uid") == resource["metadata"]["uid"]]
    current = model.get("transitionStatus") == "UpToDate" or not INFERENCE_SERVICE.describes(resource)
    if is_ready(resource) and current and all(_rolled_out(deployment, pods) for deployment in own):
        return Progress(State.DONE)
    return _pods_progress([pod for pod in pods if not is_ready(pod)], message)


def activators_ready(deployments: Sequence[Manifest], pods: Sequence[Manifest]) -> bool:
    """A service that is asleep is Ready, but answers only while they run. True if there are none."""
    label, value = ACTIVATOR_PODS.split("=")
    theirs = [each for each in deployments if labels_of(each["spec"]["template"]).get(label) == value]
    return all(_rolled_out(deployment, pods) for deployment in theirs)


def _model_progress(model: Manifest, ready: Manifest, pods: Sequence[Manifest]) -> Progress:
    if ready.get("status") == "False":
        reason, message = ready.get("reason"), ready.get("message", "")
        state = State.FAILED if reason not in _MODEL_WAITS else State.WORKING if reason == "Loading" else State.IDLE
        return Progress(state, message)
    # With no pods its parent has been scaled to zero, and will load it on waking.
    if is_ready(model) and (not pods or (true_condition(model, "Loaded") and any(map(is_ready, pods)))):
        return Progress(State.DONE)
    message = (condition_of(model, "Loaded") or {}).get("message", "")
    return _pods_progress([pod for pod in pods if not is_ready(pod)], message)


def _pods_progress(unready: Sequence[Manifest], message: str) -> Progress:
    diagnoses = [(diagnosis, pod) for pod in unready if (diagnosis := diagnose_pods([pod]))]
    for diagnosis, pod in diagnoses:
        if not diagnosis.fatal and diagnosis.reason not in _FATAL and not _mount_failure(pod):
            return Progress(State.WORKING, diagnosis.message)
    for diagnosis, pod in diagnoses:
        return Progress(State.IDLE, _mount_failure(pod) or diagnosis.message)
    return Progress(State.IDLE, message)


def _mount_failure(pod: Manifest) -> str:
    statuses = pod["status"].get("initContainerStatuses") or pod["status"].get("containerStatuses") or [{"state": {}}]
    waiting = statuses[0]["state"].get("waiting", {})
    return str(waiting.get("message", "")) if waiting.get("reason") == "ContainerCreating" else ""


def _rolled_out(deployment: Manifest, pods: Sequence[Manifest]) -> bool:
    status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
    selector = deployment["spec"]["selector"]["matchLabels"].items()
    return bool(
        status.get("observedGeneration") == deployment["metadata"]["generation"]
        and status.get("replicas", 0)
        == status.get("updatedReplicas", 0)
        == status.get("availableReplicas", 0)
        == wanted
        and sum(is_ready(pod) for pod in pods if selector <= labels_of(pod).items()) >= wanted
    )
