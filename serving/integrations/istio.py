"""Istio in Standard mode: VirtualServices for the mesh, and for the Gateway that `salver.istioGateway` names."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from configmap.decoding import ConfigError
from serving.api.conditions import Condition
from serving.integrations.base import Router
from serving.integrations.virtual_services import (
    ANY_HOST,
    MESH,
    RETRIES,
    VIRTUAL_SERVICE,
    Selection,
    VirtualService,
    VirtualServices,
    all_under,
    explain_on,
    explain_under,
    host_match,
    refuse_load_calls,
)
from serving.kube.objects import Key, Kind, Manifest, key_of
from serving.render.addresses import Address
from serving.render.exposure import Backend, Destinations, Exposure, Target, identity_headers
from serving.render.hosts import gateway_url, local_host
from serving.view import View

ISTIO_GATEWAY: Kind[Manifest] = Kind(VIRTUAL_SERVICE.api_version, "Gateway", "gateways")
AUTHORIZATION_POLICY: Kind[Manifest] = Kind("security.istio.io/v1", "AuthorizationPolicy", "authorizationpolicies")
PEER_AUTHENTICATION: Kind[Manifest] = Kind("security.istio.io/v1", "PeerAuthentication", "peerauthentications")
MESH_ROOT = "istio-system"
"""A policy in Istio's root namespace applies in every namespace."""


class Istio(Router[VirtualService]):
    name = "istio"
    children = (VIRTUAL_SERVICE,)
    routes_the_mesh = True

    def gateway(self, view: View) -> Manifest | None:
        return view.get(ISTIO_GATEWAY, Key(*view.config.salver.istio_gateway.split("/")))

    def routes(self, exposure: Exposure, view: View) -> list[Manifest]:
        # A private service answers at its own Service, with or without Istio.
        if not exposure.addresses and not view.serves(VIRTUAL_SERVICE):
            return []
        gateways = [view.config.salver.istio_gateway]
        if self.obstacle(exposure, (), view):
            # The Gateway that carried its requests goes on doing so.
            live = view.children(VIRTUAL_SERVICE, exposure.owner)
            gateways += sorted({each for route in live for each in route["spec"].get("gateways", ())} - {MESH})
        return _Renderer(exposure, view).render(gateways)

    def hosts(self, route: VirtualService) -> list[str]:
        return route.get("spec", {}).get("hosts", [])

    def public_hosts(self, route: VirtualService, view: View) -> list[str]:
        local = f".svc.{view.cluster_info.cluster_domain}"
        hosts = [host for host in self.hosts(route) if not host.endswith(local)]
        with suppress(ConfigError):
            return [view.config.ingress.ingress_domain if host == ANY_HOST else host for host in hosts]
        return hosts

    def obstacle(self, exposure: Exposure, routes: Sequence[VirtualService], view: View) -> Condition | None:
        if not exposure.addresses:
            return None
        if self.gateway(view) is None:
            reason, fault = "GatewayNotFound", "does not exist. Create it"
        elif not self._admitted(exposure, view):
            host = f"{key_of(exposure.owner).namespace}/{next(iter(exposure.addresses)).host}"
            reason, fault = "NoMatchingListenerHostname", f"has no server for {host}. Add that host"
        else:
            return None
        message = (
            f"The Istio Gateway {view.config.salver.istio_gateway} {fault}, "
            "or name another in salver.istioGateway of inferenceservice-config."
        )
        return Condition("IngressReady", "False", reason, message)

    def url(self, exposure: Exposure, view: View) -> str | None:
        if not (addresses := _of_the_whole(exposure)):
            return None
        first = (self._admitted(exposure, view) or addresses)[0]
        return gateway_url(view.config.ingress.url_scheme, str(first), view.config)

    def _admitted(self, exposure: Exposure, view: View) -> list[Address]:
        """The addresses for which the Gateway has a server. Components' count only if the whole has none."""
        gateway = self.gateway(view)
        patterns = [*_open_hosts(gateway, key_of(exposure.owner).namespace)] if gateway else []
        addresses = _of_the_whole(exposure) or exposure.addresses
        return [address for address in addresses if any(fnmatchcase(address.host, each) for each in patterns)]


def _of_the_whole(exposure: Exposure) -> list[Address]:
    """In the order of their claim to be `status.url`."""
    path, hosts = exposure.addresses.path, exposure.addresses.hosts
    return [*([path] if path else []), *map(Address, hosts)]


def _open_hosts(gateway: Manifest, namespace: str) -> Iterator[str]:
    """The patterns of the hosts that a Gateway lets this namespace's routes have."""
    scopes = ("", "*", namespace, *(["."] if namespace == key_of(gateway).namespace else []))
    for server in gateway.get("spec", {}).get("servers") or ():
        for entry in server.get("hosts") or ():
            scope, _, pattern = entry.rpartition("/")
            if scope in scopes:
                yield pattern.lower()


class _Renderer:
    def __init__(self, exposure: Exposure, view: View) -> None:
        self._exposure, self._config = exposure, view.config
        self._namespace, self._cluster_domain = key_of(exposure.owner).namespace, view.cluster_info.cluster_domain

    def render(self, gateways: Sequence[str]) -> list[Manifest]:
        exposure, addresses = self._exposure, self._exposure.addresses
        entry, explainer = exposure.entry, exposure.explainer
        services = VirtualServices(exposure.owner, self._config)
        for backend in exposure.components or [entry]:
            services.add_for_mesh(self._host(backend.service), self._in_mesh(backend))

        routes, path_routes = [], []
        hosts = [*addresses.hosts, *addresses.components.values()]
        if exposure.has_managed_models and hosts:
            routes.append(refuse_load_calls([host_match(host) for host in hosts]))
        front = [host_match(host) for host in addresses.hosts]
        if explainer and front:
            routes += self._at_gateway(explain_on(front), explainer)
        for backend in exposure.components or [entry]:
            own = [host_match(host)] if (host := addresses.components.get(backend.service)) else []
            if matches := front + own if backend is entry else own:
                routes += self._at_gateway(Selection(matches), backend)
        if path := addresses.path:
            if exposure.has_managed_models:
                path_routes.append(refuse_load_calls([host_match(path.host)], path.prefix))
            if explainer:
                path_routes += self._at_gateway(explain_under(path, host_match(path.host)), explainer)
            path_routes += self._at_gateway(all_under(path, host_match(path.host)), entry)
        services.add_for_gateways(gateways, hosts, routes, path_routes)
        return services.rendered

    def _in_mesh(self, backend: Backend) -> list[Manifest]:
        is_entry, explainer = backend is self._exposure.entry, self._exposure.explainer
        # A call between components is bounded by the timeout of the request that caused it.
        timeout = backend.duration(self._config) if is_entry else None
        routes = []
        for destinations in backend.destinations():
            # A route takes all of a Service's ports unless it names one, metrics ports included.
            matches = [{"port": destinations.port} if len(backend.ports) > 1 else {}]
            if is_entry and explainer and not destinations.is_grpc:
                to_explainer = explainer.destinations()[-1]
                routes += self._routes(explain_on(matches), to_explainer, explainer.duration(self._config))
            routes += self._routes(Selection(matches), destinations, timeout)
        return routes

    def _at_gateway(self, selection: Selection, backend: Backend) -> list[Manifest]:
        *grpc, others = backend.destinations()
        calls = selection.with_header("content-type", {"prefix": "application/grpc"})
        timeout = backend.duration(self._config)
        return (self._routes(calls, grpc[0], timeout) if grpc else []) + self._routes(selection, others, timeout)

    def _routes(self, selection: Selection, to: Destinations, timeout: str | None) -> list[Manifest]:
        """One for each pinned canary, then the shared one."""
        common: Manifest = {"headers": {"request": {"set": identity_headers(self._exposure.owner)}}, "retries": RETRIES}
        if timeout and timeout != "0s":
            common["timeout"] = timeout

        routes = [
            selection.with_header(pin.header, {"exact": pin.value}).route() | {"route": [self._share(target, 100)]}
            for pin, target in to.pins.items()
        ]
        routes.append(selection.route() | {"route": [self._share(*share) for share in to.shares.items()]})
        if to.mirror:
            target, percent = to.mirror
            routes[-1] |= {"mirror": self._destination(target), "mirrorPercentage": {"value": percent}}
        return [route | common for route in routes]

    def _share(self, target: Target, weight: int) -> Manifest:
        return {"destination": self._destination(target), "weight": weight}

    def _destination(self, target: Target) -> Manifest:
        return {"host": self._host(target.service), "port": {"number": target.port}}

    def _host(self, service: str) -> str:
        return local_host(service, self._namespace, self._cluster_domain)
