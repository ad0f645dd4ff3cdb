"""The pods of one revision of a unit, as the systems that find room for them see them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

from configmap.quantity import format_quantity, quantity_or_none
from serving.api.capacity import CapacitySettings
from serving.api.containers import resources_of
from serving.api.labels import SERVICE_LABEL
from serving.diagnosis.pods import is_live
from serving.integrations.base import Unit
from serving.kube.objects import AnyKind, Manifest, key_of
from serving.kube.shapes import TrimmedPod
from serving.render.deployment import short_hash, surge_whole, template_hash
from serving.render.errors import checked_settings
from serving.render.injection.edits import items, section

_LONGEST_STEM = 47  # With a hash and a role behind it, a name still fits a label.
_NANO = 10**9  # Amounts are counted in billionths, the finest that Kubernetes keeps.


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
            if limits := resources_of(container, "limits"):
                container["resources"]["requests"] = limits | resources_of(container, "requests")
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
        stem = unit.workload.name[:_LONGEST_STEM].rstrip("-.")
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
        total: Counter[str] = Counter()
        for member in self.members:
            total.update(
                {name: each * member.count for name, each in _needs(member.admitted(self.unit)["spec"]).items()}
            )
        return _quantities(total)

    def replace_whole(self) -> None:
        """Stop the old gang before starting the new: a surge would wait for ever where only one fits.

        A user who has room for two may roll. No pod starts until the whole gang exists, so no step may be smaller.
        """
        asked = self.unit.workload.strategy or {"type": "Recreate"}
        for deployment in self.unit.deployments:
            deployment["spec"]["strategy"] = {"type": asked.get("type") or "RollingUpdate"}
            surge_whole(deployment)


def capacity_settings(unit: Unit) -> CapacitySettings:
    return checked_settings(CapacitySettings, unit.workload.annotations, "InvalidCapacitySetting")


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


def _needs(spec: Manifest) -> Counter[str]:
    """As the scheduler counts: init containers run one at a time, beside the native sidecars started so far."""
    sidecars, peak = Counter[str](), Counter[str]()
    for container in items(spec, "initContainers"):
        running = sidecars + _requested(container)
        peak |= running
        if container.get("restartPolicy") == "Always":
            sidecars = running
    return peak | sum(map(_requested, spec["containers"]), sidecars)


def _requested(container: Manifest) -> Counter[str]:
    requests = resources_of(container, "requests")
    return Counter({resource: int((quantity_or_none(amount) or 0) * _NANO) for resource, amount in requests.items()})


def _quantities(amounts: Counter[str]) -> dict[str, str]:
    return {
        resource: format_quantity(Decimal(amount) / _NANO, binary=amount % (1024 * _NANO) == 0 and resource != "cpu")
        for resource, amount in sorted(amounts.items())
    }
