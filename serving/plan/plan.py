"""The outcome of planning one resource."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from serving.api.conditions import Condition, derive_ready
from serving.integrations.base import Unit
from serving.kube.drift import DIGEST_ANNOTATION
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import Kind, Manifest, annotations_of, key_of
from serving.plan.registry import CHILD_KINDS, WORKLOAD_KINDS, kind_of
from serving.view import View

_KSERVE_SUFFIX = re.compile(r"|-(transformer|explainer|predictor-worker)|(-.+)?-(predictor|(head|workers)-[0-9]+)")


class Event(NamedTuple):
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


@dataclass
class Plan:
    children: list[Manifest] = field(default_factory=list)
    """What the resource should own, in the order to apply. Whatever else it owns is pruned, unless it is `kept`."""
    status: Manifest | None = None
    """None leaves the stored one."""
    kept: set[tuple[Kind, str]] = field(default_factory=set)
    """Children to leave as they are."""
    shared: list[Manifest] = field(default_factory=list)
    """ConfigMaps that belong to the namespace and to no one resource."""
    events: list[Event] = field(default_factory=list)
    """Recorded if the status changes."""
    failures: list[str] = field(default_factory=list)
    """Why some children could not be rendered. The status says so too."""
    requeue_after: float | None = None
    drain_seconds: float = 0
    """How long a workload that is no longer wanted goes on serving, while gateways learn of its replacement."""
    finalizer: str | None = None

    def add(self, unit: Unit) -> None:
        self.children += unit.children()
        self.kept |= unit.keep
        if unit.hold:
            self.kept.update((DEPLOYMENT, key_of(deployment).name) for deployment in unit.deployments)
        if unit.requeue_after is not None:
            self.requeue(unit.requeue_after)

    def keep_all(self, owner: Manifest, view: View, kinds: Iterable[Kind]) -> None:
        self.kept.update((kind, key_of(child).name) for kind in kinds for child in view.children(kind, owner))

    def keep_workloads(self, owner: Manifest, view: View) -> None:
        """Prune nothing but routes: what runs may be all that serves."""
        self.keep_all(owner, view, WORKLOAD_KINDS)

    def keep_named(self, names: Iterable[str]) -> None:
        """Keep the workloads of these names, with their Services and autoscalers."""
        self.kept.update((kind, name) for name in names for kind in WORKLOAD_KINDS)

    def requeue(self, seconds: float) -> None:
        self.requeue_after = min(seconds, self.requeue_after or seconds)

    def unwanted(self, owner: Manifest, view: View) -> list[Manifest]:
        """The live children to delete, in the order to do it."""
        wanted = self.kept | {(kind_of(child), key_of(child).name) for child in self.children}
        return [
            child
            for kind in CHILD_KINDS
            for child in view.children(kind, owner)
            if (kind, key_of(child).name) not in wanted and _is_ours(child, owner)
        ]


def _is_ours(child: Manifest, owner: Manifest) -> bool:
    """Other programs name a service as their objects' controller too, to have them collected with it."""
    name, parent = key_of(child).name, key_of(owner).name
    is_kserves = name.startswith(parent) and _KSERVE_SUFFIX.fullmatch(name.removeprefix(parent)) is not None
    return is_kserves or DIGEST_ANNOTATION in annotations_of(child)


def combine(conditions: Iterable[Condition]) -> list[Condition]:
    """One condition of each type: the worst."""
    by_type: dict[str, list[Condition]] = {}
    for condition in conditions:
        by_type.setdefault(condition.type, []).append(condition)
    return [worst(group) for group in by_type.values()]


def worst(conditions: list[Condition]) -> Condition:
    """The first that is False, else the first that is Unknown, else the first."""
    verdict = derive_ready(conditions, conditions[0].type)
    return conditions[0] if verdict.is_true else verdict
