"""Which pods and services some objects bear on, though the files may not name them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, cast

from salver.local.node.inputs import sources_of
from salver.local.resources import KINDS, deployment_of, pod_label, runs_in
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME
from serving.api.status import ServingObject
from serving.kube.kinds import CONFIG_MAP, DEPLOYMENT, SECRET
from serving.kube.objects import AnyKind, Key, Manifest, Reference, key_of, labels_of
from serving.kube.shapes import Pod
from serving.trained_model.api import TRAINED_MODEL

RUNTIMES = (SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME)

_KNOWN: tuple[AnyKind, ...] = (*KINDS, *RUNTIMES, CONFIG_MAP, SECRET, DEPLOYMENT)


def containers_of(pod: Pod) -> list[Manifest]:
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def runtime_of(resource: ServingObject) -> Reference | None:
    status = cast(Manifest, resource.get("status") or {})
    if name := status.get("servingRuntimeName"):
        return SERVING_RUNTIME, Key(key_of(resource).namespace, name)
    name = status.get("clusterServingRuntimeName")
    return (CLUSTER_SERVING_RUNTIME, Key("", name)) if name else None


@dataclass(frozen=True)
class Scope:
    """The objects of one `salver up`. With none, it is the whole cluster."""

    objects: Mapping[Reference, Manifest]
    is_everything: bool

    @classmethod
    def of(cls, objects: Sequence[Manifest], namespace: str) -> Self:
        found: dict[Reference, Manifest] = {}
        for kind in _KNOWN:
            for obj in filter(kind.describes, objects):
                own = obj["metadata"].get("namespace") or namespace
                found[kind, Key(own if kind.namespaced else "", obj["metadata"].get("name") or "")] = obj
        return cls(found, is_everything=not objects)

    def resources(self, resources: Sequence[ServingObject], pods: Sequence[Pod]) -> list[ServingObject]:
        """Those that are among the objects, or that use a runtime, ConfigMap or Secret which is."""
        readers = list(filter(self._is_read_by, pods))
        return [
            resource
            for resource in resources
            if self._names(resource)
            or (not TRAINED_MODEL.describes(resource) and any(runs_in(resource, pod) for pod in readers))
        ]

    def pods(self, resources: Sequence[ServingObject], pods: Sequence[Pod]) -> list[Pod]:
        hosts = {(key_of(each).namespace, pod_label(each)) for each in resources if self._names(each)}
        return [
            pod
            for pod in pods
            if self.is_everything
            or any((key_of(pod).namespace, label) in hosts for label in labels_of(pod).items())
            or (DEPLOYMENT, deployment_of(pod)) in self.objects
            or self._is_read_by(pod)
        ]

    def _names(self, resource: ServingObject) -> bool:
        named = (runtime_of(resource), *((kind, key_of(resource)) for kind in KINDS if kind.describes(resource)))
        return self.is_everything or any(reference in self.objects for reference in named)

    def _is_read_by(self, pod: Pod) -> bool:
        return any(reference in self.objects for reference in sources_read_by(pod))


def sources_read_by(pod: Pod) -> set[Reference]:
    sources = (source for container in containers_of(pod) for source in sources_of(container, pod))
    return {(source.kind, Key(key_of(pod).namespace, source.name)) for source in sources}
