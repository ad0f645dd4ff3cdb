"""The Cluster Autoscaler: its verdict on pods without a node, and letting it remove a model's node."""

from serving.api.capacity import SAFE_TO_EVICT
from serving.api.conditions import Condition
from serving.api.containers import AGENT_CONTAINER, INITIALIZER_CONTAINER
from serving.diagnosis.pods import is_live
from serving.integrations.base import Integration, Unit
from serving.integrations.waiting import STALLED, report_wait, restart_deadline, seconds_since, sentence
from serving.kube.client import path_of
from serving.kube.kinds import EVENT
from serving.kube.objects import Manifest, annotations_of, key_of, labels_of
from serving.kube.shapes import TrimmedPod
from serving.render.injection.edits import items, section
from serving.render.injection.inputs import Inputs
from serving.render.injection.oci import is_modelcar
from serving.view import ApiRead, View

PODS_SCHEDULED = "PodsScheduled"

_EVICTABLE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_SCALING_UP = "TriggeredScaleUp"
# Events are not watched, since a cluster has far too many. The verdict comes soon, and seldom changes later.
_POLL_SECONDS = (10, 120)


class ClusterAutoscaler(Integration):
    def amend(self, unit: Unit, view: View) -> None:
        _report_unschedulable(unit, view)
        restart_deadline(unit, view.now)

    def amend_pod(self, pod: Manifest, inputs: Inputs) -> None:
        """By default any pod with an emptyDir keeps its node alive.

        Only the volumes that Salver's containers fill, and would fill again, may go. The user's own may hold anything.
        """
        component = inputs.component(labels_of(pod).get("component", ""))
        annotations = {**annotations_of(inputs.service or {}), **(component.get("annotations") or {})}
        if annotations.get(SAFE_TO_EVICT) != "true":
            return
        spec = pod["spec"]
        filled = {
            mount.get("name")
            for container in (*items(spec, "initContainers"), *items(spec, "containers"))
            if container.get("name") in (INITIALIZER_CONTAINER, AGENT_CONTAINER) or is_modelcar(container)
            for mount in items(container, "volumeMounts")
        }
        ours = [
            volume["name"] for volume in items(spec, "volumes") if "emptyDir" in volume and volume["name"] in filled
        ]
        if ours:
            theirs = filter(None, annotations_of(pod).get(_EVICTABLE_VOLUMES, "").split(","))
            section(pod["metadata"], "annotations")[_EVICTABLE_VOLUMES] = ",".join(dict.fromkeys([*theirs, *ours]))


def _report_unschedulable(unit: Unit, view: View) -> None:
    stuck = [pod for pod in unit.pods if is_live(pod) and Condition.of(pod, "PodScheduled").reason == "Unschedulable"]
    if not stuck:
        return
    pod = min(stuck, key=lambda pod: (pod["metadata"]["creationTimestamp"], key_of(pod)))
    shortest, longest = _POLL_SECONDS
    unit.requeue(min(max(seconds_since(pod["metadata"]["creationTimestamp"], view.now) / 2, shortest), longest))

    refusal = Condition.of(pod, "PodScheduled").message
    others = f" (and {len(stuck) - 1} more)" if len(stuck) > 1 else ""
    message = f"No node has room for pod {key_of(pod).name}{others}: {sentence(refusal)}"
    verdict = _latest_event(pod, view)
    if verdict:
        message += f" Cluster Autoscaler: {sentence(verdict.get('message'))}"
    condition = Condition(PODS_SCHEDULED, "False", verdict.get("reason") or "Unschedulable", message)

    if condition.reason == _SCALING_UP:
        report_wait(unit, condition)
        return
    unit.conditions.append(condition)
    if verdict and unit.readiness.status == "False" and unit.readiness.reason in ("Unschedulable", STALLED):
        unit.readiness = condition.as_type("Ready")


def _latest_event(pod: TrimmedPod, view: View) -> Manifest:
    """The autoscaler's last Event about a pod, if there is an autoscaler and its Events may be read."""
    fields = f"involvedObject.uid={pod['metadata']['uid']},source=cluster-autoscaler"
    found = view.ask(ApiRead(path_of(EVENT, key_of(pod).namespace), (("fieldSelector", fields),))) or {}
    events: list[Manifest] = found.get("items") or []
    return max(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", default={})
