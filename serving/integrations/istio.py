"""Istio: VirtualServices for plain Deployments, on the Gateway that `salver.istioGateway` names."""

from collections.abc import Sequence

from serving.api.conditions import Condition
from serving.integrations.base import Router
from serving.kube.objects import Key, Manifest, key_of
from serving.render.exposure import Exposure
from serving.render.hosts import local_host, path_prefix
from serving.render.istio_match import ISTIO_GATEWAY, VIRTUAL_SERVICE
from serving.render.virtual_service import render_virtual_service
from serving.view import View


class Istio(Router):
    name = "istio"
    children = (VIRTUAL_SERVICE,)
    routes_the_mesh = True

    def has_gateway(self, view: View) -> bool:
        return view.get(ISTIO_GATEWAY, Key(*view.config.salver.istio_gateway.split("/"))) is not None

    def routes(self, exposure: Exposure, view: View) -> list[Manifest]:
        if not exposure.is_private(view.config):
            return [render_virtual_service(exposure, view.config.salver.istio_gateway, view.cluster_info)]
        # A private service answers at its own Service, with or without Istio.
        return [render_virtual_service(exposure, None, view.cluster_info)] if view.serves(VIRTUAL_SERVICE) else []

    def obstacle(self, exposure: Exposure, routes: Sequence[Manifest], view: View) -> Condition | None:
        if exposure.is_private(view.config) or self.has_gateway(view):
            return None
        return Condition(
            "IngressReady",
            "False",
            "GatewayNotFound",
            f"The Istio Gateway {view.config.salver.istio_gateway} does not exist. Create it, "
            "or name another in salver.istioGateway of inferenceservice-config.",
        )

    def url(self, exposure: Exposure, view: View) -> str:
        ingress = view.config.ingress
        if exposure.is_private(view.config):
            namespace = key_of(exposure.owner).namespace
            return f"http://{local_host(exposure.entry.service, namespace, view.cluster_info.cluster_domain)}"
        if (path := path_prefix(exposure.owner, view.config)) is not None:
            return f"{ingress.url_scheme}://{ingress.ingress_domain}{path}"
        return super().url(exposure, view)
