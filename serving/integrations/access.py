"""Keys, limits and counts in Standard mode: the pods get an agent, and the Service leads only to that.

None of it is part of a revision. It reaches the stable pods and their canaries alike, and no rollback undoes it.
"""

from collections.abc import Iterable
from dataclasses import replace

from serving.access.goal import Goal
from serving.access.layout import ACCESS, ENTRANCES, KEYS, Mode, keys_label
from serving.api.access import AUTH_SECRET, REQUESTS, access_mode
from serving.api.conditions import Condition
from serving.api.containers import AGENT_CONTAINER
from serving.api.rollout import RolloutSettings
from serving.diagnosis.containers import observed_containers
from serving.diagnosis.deployments import is_blocked
from serving.diagnosis.pods import is_live
from serving.integrations.base import Integration, Unit
from serving.kube.objects import Manifest, annotations_of, is_ready, key_of, labels_of
from serving.kube.record import Record
from serving.kube.shapes import TrimmedPod
from serving.render.access import equip_router, mark_template
from serving.render.injection.agent import template_ports
from serving.render.service import H2C, entry_container
from serving.render.workload import Workload
from serving.view import View

KEYS_ENFORCED = "KeysEnforced"
NOT_ENFORCED_YET = "NotEnforcedYet"
NO_POD = {KEYS: "none"}
"""For a selector."""

_HEAD_ACCESS = "salver.dev/head-access"
_UNKNOWN_FLAG = 2
_DEFAULT_CONCURRENCY, _DEFAULT_RATE, _UTILIZATION = 10, 100, 0.7


class LoadPolicy(Record, frozen=True):
    """On a Service, for the controller that reads its pods."""

    annotation = "salver.dev/load"
    concurrency: int = 0
    goal: Goal | None = None
    is_canary: bool = False
    is_mirrored_to: bool = False
    """Its requests may be copies, for which the caller has been charged."""


class Access(Integration):
    """It amends first, so that whoever books room for a pod counts the agent."""

    def amend(self, unit: Unit, view: View) -> None:
        mode, template = access_mode(unit.owner), unit.deployment["spec"]["template"]
        if not (mode or ACCESS in annotations_of(template) or _leads_to_entrance(unit.service)):
            return
        mark_template(template, unit.owner)
        if unit.workers:
            # Workers join their head as it starts, so they restart when it does.
            annotations = unit.workers["spec"]["template"]["metadata"].setdefault("annotations", {})
            annotations.pop(_HEAD_ACCESS, None)
            secret = annotations_of(template).get(AUTH_SECRET)
            annotations |= {_HEAD_ACCESS: keys_label(secret)[KEYS] if secret else mode} if mode else {}
        pods = [pod for pod in unit.pods if is_live(pod) and labels_of(pod).get("app") == unit.workload.app]
        _lead_to_pods(unit, mode, pods)
        if not mode:
            return
        if unit.role == "router":
            equip_router(template, unit.owner, mode, in_knative=False)
        policy = LoadPolicy(
            concurrency=max(unit.workload.container_concurrency or 0, 0),
            goal=_goal(unit.workload),
            is_canary=unit.canary,
            is_mirrored_to=unit.canary and RolloutSettings.of(annotations_of(unit.owner)).mirror_percent > 0,
        )
        unit.service["metadata"].setdefault("annotations", {}).update(policy.as_annotation())
        _explain_failure(unit, pods, view)
        if mode == "keys":
            _report_enforcement(unit, pods)


def _leads_to_entrance(service: Manifest) -> bool:
    return any(service["spec"]["ports"][0]["targetPort"] in ports for ports in ENTRANCES.values())


def _lead_to_pods(unit: Unit, mode: Mode | None, pods: list[TrimmedPod]) -> None:
    """Keys close the way to older pods at once. Counting waits until every pod can, so no request fails for it."""
    template, spec = unit.deployment["spec"]["template"], unit.service["spec"]
    spec["ports"] = template_ports(unit.workload, template)
    if not mode or (mode == "counts" and any(labels_of(pod).get(ACCESS) != mode for pod in pods)):
        return
    # Without declared ports, the second is the gRPC port of Salver's server, whose first takes gRPC too.
    entrances = ENTRANCES[mode] if entry_container(template["spec"]).get("ports") else [ENTRANCES[mode][0]] * 2
    for index, (port, entrance) in enumerate(zip(spec["ports"], entrances, strict=False)):
        if port["protocol"] == "TCP" and (mode == "keys" or index == 0 or port.get("appProtocol") == H2C):
            port["targetPort"] = entrance
    if mode == "keys":
        checked = [port for port in spec["ports"][: len(entrances)] if port["protocol"] == "TCP"]
        spec["ports"] = checked or spec["ports"][:1]
        is_possible = checked and spec.get("clusterIP") != "None"
        spec["selector"] |= keys_label(annotations_of(unit.owner)[AUTH_SECRET]) if is_possible else NO_POD


def _goal(workload: Workload) -> Goal | None:
    if workload.autoscaler_class != REQUESTS:
        return None
    scaling, limit = workload.scaling, workload.container_concurrency or 0
    lowest = max(scaling.floor, 1)
    highest, target = max(scaling.max_replicas or 0, lowest), max(scaling.target or 0, 0)
    if scaling.metric == "rps":
        return Goal("rps", target or _DEFAULT_RATE, lowest, highest)
    default = round(_UTILIZATION * limit, 1) if limit > 0 else _DEFAULT_CONCURRENCY
    return Goal("concurrency", target or default, lowest, highest)


def refuses_flags(pods: Iterable[TrimmedPod], container: str) -> bool:
    found = (each for pod in pods for each in observed_containers(pod) if each.name == container)
    return any(each.last_exit.get("exitCode") == _UNKNOWN_FLAG for each in found)


def _explain_failure(unit: Unit, pods: list[TrimmedPod], view: View) -> None:
    if unit.readiness.is_true:
        return
    if (reading := view.reading(unit.owner)) and reading.token_fault:
        unit.readiness = Condition("Ready", "False", *reading.token_fault)
        return
    name, program = (key_of(unit.owner).name, "router") if unit.role == "router" else (AGENT_CONTAINER, "agent")
    if refuses_flags(pods, name):
        cause = (
            f"The {program} refuses its flags, as one from KServe or an older Salver does. Keys, limits, counts, "
            f"balancing and loading on demand need this release's: set {program}.image in inferenceservice-config, "
            "and delete the pod."
        )
        unit.readiness = replace(unit.readiness, message=f"{cause} {unit.readiness.message}")


def _report_enforcement(unit: Unit, pods: list[TrimmedPod]) -> None:
    name, wanted = unit.workload.name, unit.service["spec"]["selector"][KEYS]
    checking = [labels_of(pod).get(KEYS) == wanted for pod in pods if is_ready(pod)]
    if wanted == NO_POD[KEYS]:
        message = (
            f"Service {name} is headless or has no TCP port, so its callers would pass the keys by, and it leads to "
            "no pod. Unset serviceClusterIPNone in inferenceservice-config, and delete the Service."
        )
        verdict = unit.readiness = Condition("Ready", "False", "HeadlessService", message)
    elif checking and not any(checking):
        cause = unit.readiness.message.partition("\n")[0]
        message = f"No pod of {name} that checks these keys is Ready yet, so it takes no requests. {cause}".strip()
        verdict = Condition("Ready", "False" if is_blocked(unit.readiness) else "Unknown", NOT_ENFORCED_YET, message)
        unit.readiness = replace(unit.readiness, message=message) if is_blocked(unit.readiness) else verdict
    else:
        return
    if not unit.canary:
        unit.conditions.append(verdict.as_type(KEYS_ENFORCED))
