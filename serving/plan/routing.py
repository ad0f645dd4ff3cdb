"""Which routes a Standard-mode service or graph should have now, and whether they carry its requests."""

from serving.api.conditions import Condition
from serving.integrations.base import missing_api
from serving.kube.objects import Manifest, key_of
from serving.plan.plan import Plan
from serving.plan.registry import ROUTE_KINDS, choose_router, kind_of
from serving.render.errors import SpecError
from serving.render.exposure import Exposure
from serving.render.istio_match import MESH, VIRTUAL_SERVICE
from serving.view import View

WAITING_FOR_BACKENDS = Condition(
    "IngressReady", "Unknown", "WaitingForComponents", "The routes wait for their backends to serve."
)


def plan_routes(exposure: Exposure, view: View, plan: Plan, *, ready: bool = True) -> Condition:
    """Adds the routes to `plan`, and returns `IngressReady`. `ready` says that every backend takes requests."""
    verdict = _plan_routes(exposure, view, plan) if ready else WAITING_FOR_BACKENDS
    if not verdict.is_true:
        keep_routes(exposure.owner, view, plan, private=exposure.is_private(view.config))
    return verdict


def keep_routes(owner: Manifest, view: View, plan: Plan, *, private: bool) -> None:
    """Until new routes are usable the old ones stay, and so does what they point at. But private means at once."""
    inside = {MESH, view.config.ingress.local_gateway}
    rewritten = {(kind_of(child), key_of(child).name) for child in plan.children}
    for kind in ROUTE_KINDS:
        for route in view.children(kind, owner):
            if (kind, key_of(route).name) in rewritten:
                continue
            if not private or (kind == VIRTUAL_SERVICE and inside.issuperset(route["spec"].get("gateways") or ())):
                plan.kept.add((kind, key_of(route).name))
                plan.keep_workloads(owner, view)


def _plan_routes(exposure: Exposure, view: View, plan: Plan) -> Condition:
    router = choose_router(view)
    try:
        routes = router.routes(exposure, view)
        router.url(exposure, view)
    except SpecError as error:
        plan.failures.append(str(error))
        return Condition("IngressReady", "False", error.reason, str(error))
    if routes and not view.serves(kind := kind_of(routes[0])):
        return missing_api("IngressReady", kind, f"Routing by {router.name}")

    plan.children += routes
    live = []
    for route in routes:
        name = key_of(route).name
        if (found := view.child(kind_of(route), exposure.owner, name)) is None:
            return Condition("IngressReady", "Unknown", "Deploying", f"{route['kind']} {name} does not exist yet.")
        live.append(found)
    return router.obstacle(exposure, live, view) or Condition("IngressReady", "True")
