"""How far a resource has come, as `salver up` needs to know it: done, worth waiting for, or not."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from graph.grants import KEY_NOT_GRANTED
from graph.steps import STEPS_READY
from salver.local.resources import runs_in
from salver.local.restarts import current_pods
from serving.api.access import access_mode
from serving.api.conditions import Condition
from serving.api.inference_service import INFERENCE_SERVICE, is_stopped
from serving.api.status import ModelStatus, ServingObject
from serving.diagnosis.deployments import diagnose_rollout, is_complete, is_rolled_out
from serving.diagnosis.pods import CRASHED, FATAL, diagnose_pod, setup_failure
from serving.integrations.access import KEYS_ENFORCED, NOT_ENFORCED_YET
from serving.kube.objects import annotations_of, is_controlled_by, is_ready, labels_of, true_condition
from serving.kube.shapes import Deployment, Pod
from serving.scale_to_zero.records import ACTIVATOR_PODS
from serving.trained_model.api import TRAINED_MODEL

_FATAL = {*FATAL, "Unschedulable"}


class State(Enum):
    DONE = "done"
    WORKING = "working"
    IDLE = "idle"
    """Not done, and nothing of its own is under way. It may be waiting for another resource, or for ever."""
    FAILED = "failed"


_MODEL_WAITS = {
    "Loading": State.WORKING,
    "Checking": State.WORKING,
    "Asking": State.IDLE,
    "NotChecked": State.IDLE,
    "InferenceServiceNotReady": State.IDLE,
}


class Progress(NamedTuple):
    state: State
    message: str = ""
    may_be_cured: bool = False
    """The failure is of a Secret, which the manager reads only every few seconds."""
    pods: tuple[Pod, ...] = ()
    """Those that are starting."""


_REPLACING = Progress(State.WORKING, "Waiting for the old pods to stop.")


def progress_of(resource: ServingObject, deployments: Sequence[Deployment], pods: Sequence[Pod]) -> Progress:
    """Pods are looked at too, because just after a start every status still describes the cluster's last run."""
    status = resource.get("status") or {}
    ready = Condition.of(resource, "Ready")
    if status.get("observedGeneration") != resource["metadata"]["generation"]:
        return Progress(State.WORKING, "Waiting for the manager.")
    if is_stopped(annotations_of(resource)):
        return Progress(State.DONE if true_condition(resource, "Stopped") else State.WORKING, "Stopped.")

    all_pods = [pod for pod in pods if runs_in(resource, pod)]
    pods = current_pods(all_pods, deployments)
    # A pod that is being replaced answers until the node has taken it out of the gateway, and marked it so.
    old_pods_answer = sum(map(is_ready, all_pods)) > sum(map(is_ready, pods))
    if TRAINED_MODEL.describes(resource):
        progress = _model_progress(resource, ready, pods)
        return _REPLACING if progress.state == State.DONE and old_pods_answer else progress

    if lack := _lack_of_keys(resource):
        return Progress(State.FAILED, lack.message or lack.reason, may_be_cured=True)
    model = status.get("modelStatus", ModelStatus(transitionStatus=""))
    message = ready.message or ready.reason
    if ready.reason in _FATAL or model.get("transitionStatus") in ("BlockedByFailedLoad", "InvalidSpec"):
        has_crashed = ready.reason in FATAL or model.get("lastFailureInfo", {}).get("reason") == CRASHED
        if has_crashed and not any(diagnose_pod(pod).fatal for pod in pods if not is_ready(pod)):
            # A restart is no new generation, so the status may still tell of the pods before it.
            return _pods_progress(pods, "Waiting for new pods.")
        return Progress(State.FAILED, message or model.get("lastFailureInfo", {}).get("message", ""))
    own = [each for each in deployments if is_controlled_by(each, resource)]
    current = model.get("transitionStatus") == "UpToDate" or not INFERENCE_SERVICE.describes(resource)
    # A new annotation is no new generation, so Ready may be from before the keys.
    enforced = access_mode(resource) != "keys" or true_condition(resource, KEYS_ENFORCED)
    if is_ready(resource) and current and enforced and all(_rolled_out(deployment, pods) for deployment in own):
        return _REPLACING if old_pods_answer else Progress(State.DONE)
    return _pods_progress(_without_old_crashes(pods, own), message)


def activators_ready(deployments: Sequence[Deployment], pods: Sequence[Pod]) -> bool:
    """A service that is asleep is Ready, but answers only while they run. True if there are none."""
    label, value = ACTIVATOR_PODS.split("=")
    theirs = [each for each in deployments if labels_of(each["spec"]["template"]).get(label) == value]
    return all(_rolled_out(deployment, pods) for deployment in theirs)


def _without_old_crashes(pods: Sequence[Pod], deployments: Sequence[Deployment]) -> Sequence[Pod]:
    """During an update that goes well, a pod that has failed is one of those that it replaces."""
    newest = filter(None, (diagnose_rollout(deployment, pods) for deployment in deployments))
    if all(map(is_rolled_out, deployments)) or any(diagnosis.fatal for diagnosis in newest):
        return pods
    return [pod for pod in pods if is_ready(pod) or not diagnose_pod(pod).fatal]


def _lack_of_keys(resource: ServingObject) -> Condition | None:
    """Ready may still speak of pods that are starting, and they would start in vain."""
    keys, steps = Condition.of(resource, KEYS_ENFORCED), Condition.of(resource, STEPS_READY)
    if keys.status == "False" and keys.reason != NOT_ENFORCED_YET:
        return keys
    return steps if steps.reason == KEY_NOT_GRANTED else None


def _model_progress(model: ServingObject, ready: Condition, pods: Sequence[Pod]) -> Progress:
    if ready.status == "False":
        return Progress(_MODEL_WAITS.get(ready.reason, State.FAILED), ready.message)
    # With no pods its parent has been scaled to zero, and will load it on waking.
    if is_ready(model) and (not pods or (true_condition(model, "Loaded") and any(map(is_ready, pods)))):
        return Progress(State.DONE)
    return _pods_progress(pods, Condition.of(model, "Loaded").message)


def _pods_progress(pods: Sequence[Pod], message: str) -> Progress:
    diagnoses = [(diagnose_pod(pod), pod) for pod in pods if not is_ready(pod)]
    for diagnosis, pod in diagnoses:
        if diagnosis.reason not in _FATAL and not setup_failure(pod):
            return Progress(State.WORKING, diagnosis.message, pods=tuple(pod for _, pod in diagnoses))
    for diagnosis, pod in diagnoses:
        return Progress(State.IDLE, setup_failure(pod) or diagnosis.message)
    return Progress(State.IDLE, message)


def _rolled_out(deployment: Deployment, pods: Sequence[Pod]) -> bool:
    selector = deployment["spec"]["selector"]["matchLabels"].items()
    ready = sum(is_ready(pod) for pod in pods if selector <= labels_of(pod).items())
    return is_complete(deployment) and ready >= deployment["spec"]["replicas"]
