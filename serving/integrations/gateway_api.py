"""Gateway API: HTTPRoutes on the Gateway that `ingress.kserveIngressGateway` names."""

from collections.abc import Sequence

from serving.api.conditions import Condition
from serving.integrations.base import Router
from serving.kube.objects import Manifest, key_of
from serving.render.errors import SpecError
from serving.render.exposure import Exposure
from serving.render.http_route import HTTP_ROUTE, render_http_routes
from serving.view import View


class GatewayApi(Router):
    name = "gateway-api"
    children = (HTTP_ROUTE,)

    def routes(self, exposure: Exposure, view: View) -> list[Manifest]:
        if exposure.is_private(view.config):
            return []
        if "/" not in view.config.ingress.kserve_ingress_gateway:
            message = "Set ingress.kserveIngressGateway in inferenceservice-config to a Gateway, as NAMESPACE/NAME."
            raise SpecError("GatewayNotConfigured", message)
        return render_http_routes(exposure, view.config)

    def obstacle(self, exposure: Exposure, routes: Sequence[Manifest], view: View) -> Condition | None:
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
