"""Which routes a Standard-mode service or graph should have now, and whether they carry its requests."""

from typing import Any, NamedTuple

from serving.api.conditions import Condition
from serving.api.status import ServingObject
from serving.integrations.base import Router, missing_api
from serving.kube.objects import Manifest, key_of
from serving.plan.plan import Plan
from serving.plan.registry import ROUTE_KINDS, choose_router, kind_of
from serving.render.errors import SpecError
from serving.render.exposure import Exposure, is_private
from serving.view import View

WAITING_FOR_BACKENDS = Condition(
    "IngressReady", "Unknown", "WaitingForComponents", "The routes wait for their backends to serve."
)


class Routing(NamedTuple):
    verdict: Condition
    """`IngressReady`."""
    url: str | None = None
    """Where the routes answer once they are ready. None if they cannot be rendered."""


def plan_routes(exposure: Exposure, view: View, plan: Plan, *, ready: bool = True) -> Routing:
    """Adds the routes to `plan`. `ready` says that every backend takes requests."""
    router = choose_router(view)
    routing = Routing(WAITING_FOR_BACKENDS)
    try:
        if ready:
            routes, url = router.routes(exposure, view), router.url(exposure, view)
            routing = Routing(_add_routes(router, routes, exposure, view, plan), url)
    except SpecError as error:
        plan.failures.append(str(error))
        routing = Routing(Condition("IngressReady", "False", error.reason, str(error)))
    if not routing.verdict.is_true:
        keep_routes(exposure.owner, view, plan, private=is_private(exposure.owner, view.config))
    return routing


def keep_routes(owner: ServingObject, view: View, plan: Plan, *, private: bool) -> None:
    """Until new routes are usable the old ones stay, and so does what they point at. But private means at once."""
    rewritten = {(kind_of(child), key_of(child).name) for child in plan.children}
    for kind, router in ROUTE_KINDS.items():
        for route in view.children(kind, owner):
            if (kind, key_of(route).name) not in rewritten and not (private and router.is_public(route, view)):
                plan.kept.add((kind, key_of(route).name))
                plan.keep_workloads(owner, view)


def _add_routes(router: Router[Any], routes: list[Manifest], exposure: Exposure, view: View, plan: Plan) -> Condition:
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
