"""Where a Service's port leads. EndpointSlices refuse loopback addresses, so this looks at Pods."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from salver.local.ports import LOOPBACK
from serving.kube.objects import Key, key_of, labels_of
from serving.kube.shapes import Pod, Service, ServicePort, ServiceSpec
from serving.scale_to_zero.endpoints import activator_backends, is_activated

CLUSTER_DOMAIN = "cluster.local"


class ServingPod(NamedTuple):
    pod: Pod
    ports: Mapping[int, int]
    """For each of the pod's ports, the one that its process listens on."""


def service_named(host: str, namespace: str) -> Key | None:
    """The Service that a pod in `namespace` would reach by that name, if the name has the shape of one."""
    match host.lower().removesuffix(".").removesuffix(f".{CLUSTER_DOMAIN}").split("."):
        case [name]:
            return Key(namespace, name)
        case [name, other] | [name, other, "svc"]:
            return Key(other, name)
    return None


def container_port(pod: Pod, port: int | str) -> int | None:
    """A port of the pod, given by number or by name."""
    if isinstance(port, int):
        return port
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
    declared = (each for container in containers for each in container.get("ports", ()))
    return next((each["containerPort"] for each in declared if each.get("name") == port), None)


class Backends:
    def __init__(self, services: Iterable[Service], pods: Iterable[ServingPod]) -> None:
        self.services = {key_of(service): service for service in services}
        self._pods: dict[str, list[ServingPod]] = defaultdict(list)
        for serving in pods:
            self._pods[key_of(serving.pod).namespace].append(serving)

    def spec_of(self, key: Key) -> ServiceSpec:
        """Empty if there is no such Service."""
        return self.services[key]["spec"] if key in self.services else {}

    def urls(self, key: Key, number: int | None) -> list[str]:
        """Of the Ready pods behind that port. Without a number, the Service's first port is meant."""
        spec = self.spec_of(key)
        port = next((port for port in spec.get("ports", ()) if number in (None, port["port"])), None)
        if port is None or not spec.get("selector"):
            return []
        scheme = "h2c" if _speaks_http2(port) else "http"
        if is_activated(self.services[key]):
            return [f"{scheme}://{ip}:{real}" for ip, real in activator_backends(self.services[key], port["port"])]
        return sorted(
            f"{scheme}://{LOOPBACK}:{ports[target]}"
            for pod, ports in self._pods[key.namespace]
            if spec["selector"].items() <= labels_of(pod).items()
            and (target := container_port(pod, port["targetPort"])) is not None
            and target in ports
        )


def _speaks_http2(port: ServicePort) -> bool:
    """Istio's rule: `appProtocol`, else the first word of the port's name."""
    protocol = port.get("appProtocol") or port.get("name", "").partition("-")[0]
    return protocol.lower() in ("grpc", "http2", "kubernetes.io/h2c")
