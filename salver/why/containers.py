"""A container's spec beside its state."""

from dataclasses import dataclass

from serving.api.containers import resources_of
from serving.diagnosis.containers import ObservedContainer, observed_containers
from serving.kube.objects import Manifest
from serving.kube.shapes import Pod


@dataclass(frozen=True)
class Container(ObservedContainer):
    spec: Manifest
    must_finish: bool
    """It must finish before the server starts: an init container that is not a sidecar."""

    @property
    def is_healthy(self) -> bool:
        if self.must_finish:
            return self.status.get("state", {}).get("terminated", {}).get("exitCode") == 0
        return bool(self.status.get("ready"))

    @property
    def has_failed(self) -> bool:
        return not self.is_healthy and (bool(self.last_exit) or self.is_crash_looping)

    @property
    def memory_limit(self) -> str | None:
        limit: str | None = resources_of(self.spec, "limits").get("memory")
        return limit


def containers_of(pod: Pod) -> list[Container]:
    """In the order in which they start."""
    statuses = {each.name: each.status for each in observed_containers(pod)}
    return [
        Container(spec["name"], statuses.get(spec["name"], {}), spec, is_init and not spec.get("restartPolicy"))
        for is_init, specs in ((True, pod["spec"].get("initContainers", ())), (False, pod["spec"]["containers"]))
        for spec in specs
    ]
