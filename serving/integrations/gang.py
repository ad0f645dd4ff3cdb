"""The pods of one revision of a unit, as the systems that find room for them see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from configmap.quantity import format_quantity, parse_quantity
from serving.api.capacity import CAPACITY_CHECKS
from serving.api.labels import SERVICE_LABEL
from serving.diagnosis.pods import is_live
from serving.integrations.base import Unit
from serving.kube.objects import AnyKind, Manifest, key_of
from serving.kube.shapes import TrimmedPod
from serving.render.deployment import short_hash, template_hash
from serving.render.errors import SpecError
from serving.render.injection.edits import items, section

_LONGEST_STEM = 47  # With a hash and a role behind it, a name still fits a label.


@dataclass(frozen=True)
class Member:
    """The pods of one Deployment."""

    role: str
    deployment: Manifest
    count: int

    @property
    def template(self) -> Manifest:
        template: Manifest = self.deployment["spec"]["template"]
        return template

    def mark(self, labels: Mapping[str, str] | None = None, annotations: Mapping[str, str] | None = None) -> None:
        for part, entries in (("labels", labels), ("annotations", annotations)):
            if entries:
                section(self.template["metadata"], part).update(entries)

    def admitted(self, unit: Unit) -> Manifest:
        """The template as its pods will be: with their sidecars, and with limits standing in for requests."""
        pod = unit.admit(self.template)
        for container in (*items(pod["spec"], "initContainers"), *pod["spec"]["containers"]):
            if limits := (container.get("resources") or {}).get("limits"):
                container["resources"]["requests"] = limits | (container["resources"].get("requests") or {})
        return pod


@dataclass(frozen=True)
class Gang:
    name: str
    """Differs for each revision and size, so that two revisions never share a group or a booking."""
    members: tuple[Member, ...]
    unit: Unit

    @classmethod
    def of(cls, unit: Unit, *settings: str) -> Self:
        """`settings` are what else must not change under one name."""
        members = [Member("head", unit.deployment, max(unit.workload.scaling.floor, 1))]
        if unit.workers and unit.workers["spec"]["replicas"]:
            members.append(Member("worker", unit.workers, unit.workers["spec"]["replicas"]))
        revision = short_hash([[(template_hash(each.deployment), each.count) for each in members], settings])
        name = unit.workload.name
        stem = name if len(name) <= _LONGEST_STEM else name[:_LONGEST_STEM].rstrip("-.")
        return cls(f"{stem}-{revision}", tuple(members), unit)

    @property
    def size(self) -> int:
        return sum(member.count for member in self.members)

    def child(self, kind: AnyKind, suffix: str = "", **body: object) -> Manifest:
        """An object named after this gang."""
        workload = self.unit.workload
        labels = {SERVICE_LABEL: key_of(self.unit.owner).name, "app": workload.app}
        metadata = {"name": self.name + suffix, "namespace": workload.namespace, "labels": labels}
        return kind.manifest(metadata, **body)

    def requests(self) -> dict[str, str]:
        """What all the pods need together."""
        needs = [(_needs(member.admitted(self.unit)["spec"]), member.count) for member in self.members]
        return _quantities(_sum(*({name: amount * count for name, amount in each.items()} for each, count in needs)))

    def replace_whole(self) -> None:
        """Stop the old gang before starting the new: a surge would wait for ever where only one fits."""
        if self.unit.workload.strategy is None:
            for deployment in self.unit.deployments:
                deployment["spec"]["strategy"] = {"type": "Recreate"}


def capacity_settings(unit: Unit) -> Mapping[str, str]:
    """The unit's annotations, checked: they may come from a runtime, or have been stored by another manager."""
    annotations = unit.workload.annotations
    for key, check in CAPACITY_CHECKS.items():
        try:
            if key in annotations:
                check(annotations[key])
        except ValueError as error:
            raise SpecError("InvalidCapacitySetting", f"The annotation {key}: {error}") from error
    return annotations


def is_current(unit: Unit) -> bool:
    """Whether the Deployments already have the rendered revision. Those that KServe wrote have none, and count."""
    return len(unit.live) == len(unit.deployments) and all(
        template_hash(live) in (None, template_hash(wanted))
        for live, wanted in zip(unit.live, unit.deployments, strict=True)
    )


def placed(pods: Iterable[TrimmedPod]) -> list[TrimmedPod]:
    """The pods that have a node, and are not leaving it."""
    return [pod for pod in pods if is_live(pod) and pod["spec"].get("nodeName")]


def pod_requests(spec: Manifest) -> dict[str, str]:
    return _quantities(_needs(spec))


def _needs(spec: Manifest) -> dict[str, Decimal]:
    """As the scheduler counts: init containers run one at a time, beside the native sidecars started so far."""
    sidecars: dict[str, Decimal] = {}
    peak: dict[str, Decimal] = {}
    for container in items(spec, "initContainers"):
        running = _sum(sidecars, _requested(container))
        peak = _max(peak, running)
        if container.get("restartPolicy") == "Always":
            sidecars = running
    return _max(peak, _sum(sidecars, *map(_requested, spec["containers"])))


def _requested(container: Manifest) -> dict[str, Decimal]:
    requests = (container.get("resources") or {}).get("requests") or {}
    return {resource: parse_quantity(amount) for resource, amount in requests.items()}


def _sum(*amounts: Mapping[str, Decimal]) -> dict[str, Decimal]:
    return {
        name: sum((each[name] for each in amounts if name in each), Decimal()) for group in amounts for name in group
    }


def _max(*amounts: Mapping[str, Decimal]) -> dict[str, Decimal]:
    return {name: max(each.get(name, Decimal()) for each in amounts) for group in amounts for name in group}


def _quantities(amounts: Mapping[str, Decimal]) -> dict[str, str]:
    return {
        resource: format_quantity(amount, binary=amount % 1024 == 0 and resource != "cpu")
        for resource, amount in sorted(amounts.items())
        if amount
    }
