"""Feature gates: behaviour that an operator can switch while it matures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Gate:
    stage: Literal["Alpha", "Beta", "GA"]
    default: bool
    help: str
    requires: tuple[str, ...] = ()


RECONCILE_ON_CONFIG_CHANGE = "ReconcileOnConfigChange"
RESOURCE_METRICS = "ResourceMetrics"
TIME_TO_READY_METRICS = "TimeToReadyMetrics"

GATES: Mapping[str, Gate] = {
    RECONCILE_ON_CONFIG_CHANGE: Gate(
        "Beta",
        True,
        "An edit of the ConfigMap reaches every resource at once. "
        "When off, it reaches each at its next reconcile, as in KServe.",
    ),
    RESOURCE_METRICS: Gate("Beta", True, "Count services, graphs and models by state."),
    TIME_TO_READY_METRICS: Gate(
        "Beta", True, "Measure the time from a change of a resource to Ready.", requires=(RESOURCE_METRICS,)
    ),
}


def gate_problems(chosen: Mapping[str, bool], gates: Mapping[str, Gate] = GATES) -> list[str]:
    problems = []
    for name, value in chosen.items():
        if name not in gates:
            problems.append(f"unrecognized feature gate: {name}; the gates are {', '.join(gates)}")
        elif gates[name].stage == "GA" and value != gates[name].default:
            # A finished feature keeps its gate, so that command lines which name it still work.
            problems.append(f"feature gate {name} is locked to {str(gates[name].default).lower()}")
    enabled = enabled_gates(chosen, gates)
    for name in sorted(enabled):
        missing = (other for other in gates[name].requires if other not in enabled)
        problems += (f"feature gate {name} needs {other}, which is off" for other in missing)
    return problems


def enabled_gates(chosen: Mapping[str, bool], gates: Mapping[str, Gate] = GATES) -> frozenset[str]:
    return frozenset(name for name, gate in gates.items() if chosen.get(name, gate.default))
