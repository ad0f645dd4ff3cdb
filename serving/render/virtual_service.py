"""The VirtualService that routes to plain Deployments, from the mesh and from Salver's Istio gateway."""

from serving.kube.objects import Manifest, key_of, labels_of
from serving.render.exposure import Backend, Exposure, identity_headers, route_metadata
from serving.render.hosts import additional_hosts, external_host, local_host, path_prefix
from serving.render.istio_match import (
    MESH,
    Selection,
    all_under,
    explain_on,
    explain_under,
    host_match,
    local_match,
    virtual_service,
)
from serving.view import ClusterInfo

_GRPC = {"content-type": {"prefix": "application/grpc"}}


def render_virtual_service(exposure: Exposure, gateway: str | None, cluster_info: ClusterInfo) -> Manifest:
    """With no gateway, only callers in the mesh are routed."""
    config, owner, entry = cluster_info.config, exposure.owner, exposure.entry
    namespace, name = key_of(owner)
    hosts: list[str] = []

    def inside(backend: Backend) -> list[Manifest]:
        hosts.append(local_host(backend.service, namespace, cluster_info.cluster_domain))
        return [local_match(backend.service, namespace, cluster_info.cluster_domain, [MESH])]

    def outside(name: str, *, with_additional: bool = False) -> list[Manifest]:
        if gateway is None:
            return []
        host = external_host(name, owner, config)
        names = [host, *(additional_hosts(host, [config.ingress.ingress_domain], config) if with_additional else ())]
        hosts.extend(names)
        return [host_match(each, [gateway]) for each in names]

    front = inside(entry) + outside(name, with_additional=True)
    selections = [(explain_on(front), exposure.explainer)] if exposure.explainer else []
    if entry in exposure.components:
        front = front + outside(entry.service)
    selections.append((Selection(front), entry))
    for backend in exposure.components:
        # A transformer reaches the predictor by its Service, so a split predictor needs its own route in the mesh.
        if backend != entry and (matches := (inside(backend) if backend.split else []) + outside(backend.service)):
            selections.append((Selection(matches), backend))

    if gateway is not None and (path := path_prefix(owner, config)) is not None:
        hosts.append(config.ingress.ingress_domain)
        shared = host_match(config.ingress.ingress_domain, [gateway])
        if exposure.explainer:
            selections.append((explain_under(path, shared), exposure.explainer))
        selections.append((all_under(path, shared), entry))

    routes = [route for selection, backend in selections for route in _routes(selection, backend, owner, cluster_info)]
    metadata = route_metadata(owner, name, labels_of(owner), config)
    return virtual_service(metadata, hosts, [MESH, gateway] if gateway else [MESH], routes)


def _routes(selection: Selection, backend: Backend, owner: Manifest, cluster_info: ClusterInfo) -> list[Manifest]:
    """For gRPC if it has its own port, then for the rest: a route for each pinned canary, then the shared one."""
    namespace = key_of(owner).namespace
    common: Manifest = {"headers": {"request": {"set": identity_headers(owner)}}}
    if (duration := backend.duration(cluster_info.config)) and duration != "0s":
        common["timeout"] = duration

    def destination(service: str, port: int) -> Manifest:
        return {"host": local_host(service, namespace, cluster_info.cluster_domain), "port": {"number": port}}

    def route(port: int, headers: Manifest, shares: dict[str, int]) -> Manifest:
        matches = [_narrow(match, headers, port if len(backend.ports) > 1 else None) for match in selection.matches]
        targets = [{"destination": destination(service, port), "weight": weight} for service, weight in shares.items()]
        return {**Selection(matches, selection.rewrite).route(), **common, "route": targets}

    port, grpc_port = backend.protocol_ports()
    protocols: list[tuple[int, Manifest]] = [(grpc_port, _GRPC), (port, {})] if grpc_port else [(port, {})]
    routes = []
    for port, headers in protocols:
        for pin in backend.split.pins:
            routes.append(route(port, {**headers, pin.header: {"exact": pin.value}}, {pin.service: 100}))
        routes.append(route(port, headers, backend.shares()))
        if mirror := backend.split.mirror:
            routes[-1] |= {"mirror": destination(mirror.service, port), "mirrorPercentage": {"value": mirror.percent}}
    return routes


def _narrow(match: Manifest, headers: Manifest, mesh_port: int | None) -> Manifest:
    """A route in the mesh takes all of a Service's ports unless it names one, metrics ports included."""
    port = {"port": mesh_port} if mesh_port and MESH in match["gateways"] else {}
    return match | port | ({"headers": headers} if headers else {})
