"""The objects that lead a Service's requests through the activators."""

import ipaddress
from collections.abc import Sequence

from serving.kube.kinds import LEASE
from serving.kube.objects import Key, Kind, Manifest, key_of
from serving.kube.shapes import Service
from serving.scale_to_zero.records import LEASE_LABEL, Activation, Port, Target, lease_name

ENDPOINT_SLICE: Kind[Manifest] = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
SLICE_MANAGER = {"endpointslice.kubernetes.io/managed-by": "activator.salver.dev"}

# With no selector at all, Kubernetes would leave the pods' last EndpointSlice in place for ever. With one that
# matches nothing it empties that slice, and ours is the only one left.
ACTIVATED = "salver.dev/activated"


def is_activated(service: Service) -> bool:
    return ACTIVATED in (service["spec"].get("selector") or {})


def activator_backends(service: Service, port: int) -> list[tuple[str, int]]:
    """Where an activated Service's port leads. For a proxy that does not read EndpointSlices."""
    if not (activation := Activation.of(service)):
        return []
    return [(ip, each.activator) for each in activation.ports if each.service == port for ip in activation.addresses]


def render_lease(target: Target, namespace: str) -> Manifest:
    metadata = {
        "name": lease_name(target.key),
        "namespace": namespace,
        "labels": {LEASE_LABEL: "true"},
        "annotations": target.as_annotation(),
    }
    return LEASE.manifest(metadata)


def slice_key(service: Key) -> Key:
    return Key(service.namespace, f"{service.name}-activators")


def render_endpoint_slice(service: Service, ports: Sequence[Port], addresses: Sequence[str]) -> Manifest:
    """The API refuses loopback addresses here. Where pods have those, proxies use `activator_backends`."""
    namespace, name = slice_key(key_of(service))
    routable = [ip for ip in map(ipaddress.ip_address, addresses) if not ip.is_loopback]
    listening = {port.service: port.activator for port in ports}
    labels = {"kubernetes.io/service-name": key_of(service).name, **SLICE_MANAGER}
    return ENDPOINT_SLICE.manifest(
        {"name": name, "namespace": namespace, "labels": labels},
        addressType=f"IPv{routable[0].version if routable else 4}",
        endpoints=[{"addresses": [str(ip)], "conditions": {"ready": True}} for ip in routable],
        ports=[
            {field: port[field] for field in ("name", "appProtocol") if field in port}
            | {"port": listening[port["port"]], "protocol": "TCP"}
            for port in service["spec"]["ports"]
        ],
    )
