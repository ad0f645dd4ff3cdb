"""Gateway API: HTTPRoutes on the Gateway that `ingress.kserveIngressGateway` names."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

from configmap.config import Config
from serving.api.conditions import Condition
from serving.api.status import ServingObject
from serving.integrations.base import Router
from serving.kube.objects import Kind, Manifest, Object, StoredCondition, key_of, labels_of
from serving.render.errors import SpecError
from serving.render.exposure import EXPLAIN_PATH, Backend, Exposure, identity_headers, is_private, route_metadata
from serving.render.hosts import additional_hosts, external_host, path_prefix
from serving.render.service import HTTP_PORT
from serving.view import View


class _ParentStatus(TypedDict, total=False):
    conditions: list[StoredCondition]


class _Status(TypedDict, total=False):
    parents: list[_ParentStatus]


class _Spec(TypedDict, total=False):
    hostnames: list[str]


class HttpRoute(Object):
    spec: _Spec
    status: NotRequired[_Status]


HTTP_ROUTE: Kind[HttpRoute] = Kind("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes")


_GRPC_MATCH = {
    "path": {"type": "RegularExpression", "value": r"^/inference\.GRPCInferenceService/.*$"},
    "headers": [{"type": "RegularExpression", "name": "content-type", "value": "^application/grpc.*"}],
}


class GatewayApi(Router[HttpRoute]):
    name = "gateway-api"
    children = (HTTP_ROUTE,)

    def routes(self, exposure: Exposure, view: View) -> list[Manifest]:
        if is_private(exposure.owner, view.config):
            return []
        if "/" not in view.config.ingress.kserve_ingress_gateway:
            message = "Set ingress.kserveIngressGateway in inferenceservice-config to a Gateway, as NAMESPACE/NAME."
            raise SpecError("GatewayNotConfigured", message)
        return render_http_routes(exposure, view.config)

    def hosts(self, route: HttpRoute, view: View) -> list[str]:
        return route["spec"].get("hostnames") or ["*"]

    def obstacle(self, exposure: Exposure, routes: Sequence[HttpRoute], view: View) -> Condition | None:
        for route in routes:
            name, parents = key_of(route).name, (route.get("status") or {}).get("parents")
            if not parents:
                gateway = view.config.ingress.kserve_ingress_gateway
                message = f"No controller has accepted HTTPRoute {name} yet. Check that Gateway {gateway} is running."
                return Condition("IngressReady", "False", "ParentStatusNotAvailable", message)
            for stored in (condition for parent in parents for condition in parent.get("conditions") or ()):
                if (condition := Condition.from_json(stored)).status == "False":
                    return Condition(
                        "IngressReady", "False", condition.reason, f"HTTPRoute {name}: {condition.message}"
                    )
        return None


def render_http_routes(exposure: Exposure, config: Config) -> list[Manifest]:
    """One route for each component, one for the whole, and one for its path on the shared host."""
    owner, render = exposure.owner, _Renderer(exposure.owner, config)
    name = key_of(owner).name
    routes = [
        render.route(backend.service, [external_host(backend.service, owner, config)], render.catch_all(backend))
        for backend in exposure.components
    ]

    host = external_host(name, owner, config)
    hosts = [host, *additional_hosts(host, [config.ingress.ingress_domain], config)]
    explain = render.rules(exposure.explainer, _regex(f"^{EXPLAIN_PATH}$")) if exposure.explainer else []
    routes.append(render.route(name, hosts, explain + render.catch_all(exposure.entry)))

    if (path := path_prefix(owner, config)) is not None:
        # Host names apply to all of a route's rules, so the shared host needs a route without the catch-all.
        # No service can have a dot in its name, so this one is free.
        rules = _path_rules(exposure, path.removesuffix("/"), render)
        routes.append(render.route(f"{name}.path", [config.ingress.ingress_domain], rules))
    return routes


def _path_rules(exposure: Exposure, path: str, render: "_Renderer") -> list[Manifest]:
    rules = []
    if exposure.explainer:
        # Gateway API cannot rewrite what a regular expression matched, so only the service's own model is explained.
        explain = f"/v1/models/{key_of(exposure.owner).name}:explain"
        rewrite = {"type": "ReplaceFullPath", "replaceFullPath": explain}
        rules += render.rules(exposure.explainer, {"path": {"type": "Exact", "value": path + explain}}, rewrite=rewrite)
    match = {"path": {"type": "PathPrefix", "value": path or "/"}}
    strip = {"type": "ReplacePrefixMatch", "replacePrefixMatch": "/"}
    return rules + render.rules(exposure.entry, match, exposure.entry.protocol_ports()[0], strip)


def _regex(path: str) -> Manifest:
    return {"path": {"type": "RegularExpression", "value": path}}


class _Renderer:
    def __init__(self, owner: ServingObject, config: Config) -> None:
        self._owner = owner
        self._config = config

    def route(self, name: str, hosts: list[str], rules: list[Manifest]) -> Manifest:
        disallowed = self._config.inference_service.disallowed_labels
        labels = {key: value for key, value in labels_of(self._owner).items() if key not in disallowed}
        namespace, _, gateway = self._config.ingress.kserve_ingress_gateway.partition("/")
        parent = {"group": HTTP_ROUTE.group, "kind": "Gateway", "namespace": namespace, "name": gateway}
        return HTTP_ROUTE.manifest(
            route_metadata(self._owner, name, labels, self._config),
            spec={"hostnames": hosts, "parentRefs": [parent], "rules": rules},
        )

    def catch_all(self, backend: Backend) -> list[Manifest]:
        port, grpc_port = backend.protocol_ports()
        grpc = self.rules(backend, _GRPC_MATCH, grpc_port) if grpc_port else []
        return grpc + self.rules(backend, _regex("^/.*$"), port)

    def rules(
        self, backend: Backend, match: Manifest, port: int = HTTP_PORT, rewrite: Manifest | None = None
    ) -> list[Manifest]:
        """The rules that send one match to a backend: one for each pinned canary, then the shared one."""
        headers = [{"name": name, "value": value} for name, value in identity_headers(self._owner).items()]
        filters = [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": headers}}]
        if rewrite:
            filters.append({"type": "URLRewrite", "urlRewrite": {"path": rewrite}})
        duration = backend.duration(self._config)
        timeouts = {"timeouts": {"request": duration}} if duration else {}

        rules = []
        for pin in backend.split.pins:
            pinned = [*match.get("headers", ()), {"type": "Exact", "name": pin.header, "value": pin.value}]
            matches = [{**match, "headers": pinned}]
            rules.append({"matches": matches, "filters": filters, "backendRefs": [self._ref(pin.service, port)]})
        if mirror := backend.split.mirror:
            # All is the default, and older Gateway API releases have no field for less.
            share = {"percent": mirror.percent} if mirror.percent < 100 else {}
            copy = {"backendRef": self._ref(mirror.service, port), **share}
            filters = [*filters, {"type": "RequestMirror", "requestMirror": copy}]
        shares = backend.shares()
        refs = [
            self._ref(service, port) | ({"weight": weight} if len(shares) > 1 else {})
            for service, weight in shares.items()
        ]
        rules.append({"matches": [match], "filters": filters, "backendRefs": refs})
        return [rule | timeouts for rule in rules]

    def _ref(self, service: str, port: int) -> Manifest:
        return {"kind": "Service", "name": service, "namespace": key_of(self._owner).namespace, "port": port}
