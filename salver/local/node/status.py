"""A pod's status, from those of its containers."""

from collections.abc import Sequence

from salver.local.ports import LOOPBACK
from serving.kube.objects import Manifest, condition_of, true_condition
from serving.kube.shapes import Pod


def pod_status(pod: Pod, ip: str, inits: Sequence[Manifest], mains: Sequence[Manifest], now: str) -> Manifest:
    """The part that a kubelet writes. A condition that has not changed keeps the time that it has in `pod`."""
    sidecars = {each["name"] for each in pod["spec"].get("initContainers", ()) if each.get("restartPolicy") == "Always"}
    inits = [each if each["name"] in sidecars else each | {"ready": _exit_code(each) == 0} for each in inits]
    begun = any(each["state"].get("waiting", {}).get("reason") != "ContainerCreating" for each in mains)
    holding = [each for each in inits if not each["started" if each["name"] in sidecars else "ready"]]
    pending = [] if begun else [each["name"] for each in holding]
    if pending:
        mains = [each | {"state": {"waiting": {"reason": "PodInitializing"}}} for each in mains]

    servers = [*(each for each in inits if each["name"] in sidecars), *mains]
    unready = [each["name"] for each in servers if not each["ready"]]
    gates = [gate["conditionType"] for gate in pod["spec"].get("readinessGates", ())]
    closed = [gate for gate in gates if not true_condition(pod, gate)]
    containers_ready = _condition("ContainersNotReady", "containers with unready status", unready)
    gates_passed = _condition("ReadinessGatesNotReady", "readiness gates not passed", closed)
    current = {
        "Initialized": _condition("ContainersNotInitialized", "containers with incomplete status", pending),
        "ContainersReady": containers_ready,
        "Ready": containers_ready if unready else gates_passed,
    }
    conditions = []
    for type_, condition in current.items():
        before = condition_of(pod, type_)
        since = before.get("lastTransitionTime") if before and before["status"] == condition["status"] else now
        conditions.append({"type": type_, **condition, "lastTransitionTime": since})

    return {
        "phase": _phase(pod["spec"]["restartPolicy"], inits, mains),
        "hostIP": LOOPBACK,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": pod.get("status", {}).get("startTime") or now,
        "conditions": conditions,
        "initContainerStatuses": inits,
        "containerStatuses": mains,
    }


def _condition(reason: str, lead: str, names: Sequence[str]) -> Manifest:
    # The status is sent as a patch, in which None removes the reason that the condition had before.
    if not names:
        return {"status": "True", "reason": None, "message": None}
    return {"status": "False", "reason": reason, "message": f"{lead}: [{' '.join(names)}]"}


def _phase(policy: str, inits: Sequence[Manifest], mains: Sequence[Manifest]) -> str:
    codes = [_exit_code(each) for each in mains]
    if policy == "Never" and (any(map(_exit_code, inits)) or (None not in codes and any(codes))):
        return "Failed"
    if policy != "Always" and all(code == 0 for code in codes):
        return "Succeeded"
    return "Running" if all("waiting" not in each["state"] or each["lastState"] for each in mains) else "Pending"


def _exit_code(status: Manifest) -> int | None:
    code: int | None = status["state"].get("terminated", {}).get("exitCode")
    return code
