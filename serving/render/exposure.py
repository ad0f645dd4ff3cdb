"""What a service or graph wants from its routes, whichever kind of route carries them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from configmap.config import Config
from serving.api.status import ServingObject
from serving.kube.objects import Manifest, annotations_of, key_of, labels_of
from serving.render.service import H2C, HTTP_PORT
from serving.render.workload import metadata

VISIBILITY = "networking.kserve.io/visibility"
CLUSTER_LOCAL = "cluster-local"
EXPLAIN_PATH = r"/v1/models/[\w-]+:explain"
DEFAULT_TIMEOUT = 60


class Pin(NamedTuple):
    """Requests with this header value go to this Service, whatever its weight."""

    header: str
    value: str
    service: str


class Mirror(NamedTuple):
    service: str
    percent: int


@dataclass(frozen=True)
class Split:
    """How a component shares its requests with canaries, whose Services have the same ports as its own."""

    weights: Mapping[str, int] = field(default_factory=dict)
    pins: Sequence[Pin] = ()
    mirror: Mirror | None = None

    def __bool__(self) -> bool:
        return bool(self.weights or self.pins or self.mirror)


@dataclass(frozen=True)
class Backend:
    service: str
    ports: Sequence[Manifest] = ()
    timeout: int | None = None
    split: Split = field(default_factory=Split)

    def shares(self) -> dict[str, int]:
        """Each Service that gets requests, and its percentage."""
        weights = {self.service: 100 - sum(self.split.weights.values()), **self.split.weights}
        return {service: weight for service, weight in weights.items() if weight > 0}

    def protocol_ports(self) -> tuple[int, int | None]:
        """The port for most requests, and the one for gRPC if that needs a route of its own."""
        grpc = [port["port"] for port in self.ports if _is_grpc(port)]
        rest = [port["port"] for port in self.ports if not _is_grpc(port)]
        return (rest[0], grpc[0]) if grpc and rest else (HTTP_PORT, None)

    def duration(self, config: Config) -> str | None:
        if config.ingress.disable_http_route_timeout:
            return None
        return f"{DEFAULT_TIMEOUT if self.timeout is None else self.timeout}s"


@dataclass(frozen=True)
class Exposure:
    owner: ServingObject
    entry: Backend
    explainer: Backend | None = None
    components: Sequence[Backend] = ()
    """The backends that also have a host of their own."""


def is_private(owner: ServingObject, config: Config) -> bool:
    """Whether it may have no route from outside the cluster."""
    return (
        labels_of(owner).get(VISIBILITY) == CLUSTER_LOCAL
        or config.ingress.ingress_domain == "svc.cluster.local"
        or config.ingress.disable_ingress_creation
    )


def identity_headers(owner: ServingObject) -> dict[str, str]:
    namespace, name = key_of(owner)
    return {"KServe-Isvc-Name": name, "KServe-Isvc-Namespace": namespace}


def route_metadata(owner: ServingObject, name: str, labels: Mapping[str, str], config: Config) -> Manifest:
    disallowed = config.inference_service.disallowed_annotations
    annotations = {key: value for key, value in annotations_of(owner).items() if key not in disallowed}
    return metadata(name, key_of(owner).namespace, labels, annotations)


def _is_grpc(port: Manifest) -> bool:
    name = (port.get("name") or "").lower()
    return port.get("appProtocol") == H2C or "grpc" in name or "h2c" in name
