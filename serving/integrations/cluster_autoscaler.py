"""The Cluster Autoscaler: booking nodes before a predictor's pods are made, and its verdict on pods without one."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from serving.api.capacity import PROVISIONING_CLASS
from serving.api.conditions import Condition
from serving.diagnosis.pods import is_live
from serving.integrations.base import Integration, Unit
from serving.integrations.provisioning import PROVISIONING_REQUEST, provision
from serving.integrations.waiting import STALLED, report_wait, restart_deadline, seconds_since, sentence
from serving.kube.errors import KubeError
from serving.kube.kinds import EVENT, POD_TEMPLATE
from serving.kube.objects import Manifest, condition_of, key_of
from serving.view import View

if TYPE_CHECKING:
    from serving.kube.client import Client

PODS_SCHEDULED = "PodsScheduled"

_SCALING_UP = "TriggeredScaleUp"
_EVENT_TIMEOUT = 2
# Events are not watched, since a cluster has far too many. The verdict comes soon, and seldom changes later.
_POLL_SECONDS = (10, 120)


class ClusterAutoscaler(Integration):
    name = "cluster-autoscaler"
    children = (PROVISIONING_REQUEST, POD_TEMPLATE)

    def amend(self, unit: Unit, view: View) -> None:
        _report_unschedulable(unit, view)
        restart_deadline(unit, view.now)
        if unit.role == "predictor" and PROVISIONING_CLASS in unit.workload.annotations:
            provision(unit, view)


def _report_unschedulable(unit: Unit, view: View) -> None:
    stuck = [pod for pod in unit.pods if is_live(pod) and _scheduled(pod).get("reason") == "Unschedulable"]
    if not stuck:
        return
    pod = min(stuck, key=lambda pod: (pod["metadata"]["creationTimestamp"], key_of(pod)))
    shortest, longest = _POLL_SECONDS
    unit.requeue(min(max(seconds_since(pod["metadata"]["creationTimestamp"], view.now) / 2, shortest), longest))

    others = f" (and {len(stuck) - 1} more)" if len(stuck) > 1 else ""
    message = f"No node has room for pod {key_of(pod).name}{others}: {sentence(_scheduled(pod).get('message'))}"
    verdict = view.ask(_Verdict(key_of(pod).namespace, pod["metadata"]["uid"])) or {}
    if verdict:
        message += f" Cluster Autoscaler: {sentence(verdict.get('message'))}"
    condition = Condition(PODS_SCHEDULED, "False", verdict.get("reason") or "Unschedulable", message)

    if condition.reason == _SCALING_UP:
        report_wait(unit, condition)
        return
    unit.conditions.append(condition)
    if verdict and unit.readiness.status == "False" and unit.readiness.reason in ("Unschedulable", STALLED):
        unit.readiness = condition.as_type("Ready")


def _scheduled(pod: Manifest) -> Manifest:
    return condition_of(pod, "PodScheduled") or {}


@dataclass(frozen=True)
class _Verdict:
    """The autoscaler's latest Event about a pod, if there is an autoscaler and its Events may be read."""

    namespace: str
    uid: str

    async def ask(self, client: "Client") -> Manifest | None:
        fields = f"involvedObject.uid={self.uid},source=cluster-autoscaler"
        try:
            async with asyncio.timeout(_EVENT_TIMEOUT):
                events = await client.list(EVENT, self.namespace, fields=fields)
        except (KubeError, TimeoutError):
            return None
        return max(events, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "", default=None)
