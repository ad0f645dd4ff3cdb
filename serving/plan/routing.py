"""Which routes a service or graph should have now, and whether they carry its requests."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from configmap.decoding import ConfigError
from serving.api.conditions import Condition
from serving.api.status import ServingObject
from serving.integrations.base import Router, missing_api
from serving.integrations.knative import KNATIVE_SERVICE
from serving.integrations.knative_routes import KNATIVE_VISIBILITY, inner_part, is_component_private, made_private
from serving.kube.objects import AnyObject, Manifest, key_of, labels_of
from serving.plan.claims import Claim, claim_addresses, wants_privacy
from serving.plan.plan import Plan
from serving.plan.registry import ROUTE_KINDS, choose_router, kind_of
from serving.render.addresses import Address
from serving.render.component_metadata import COMPONENT_LABEL
from serving.render.errors import SpecError
from serving.render.exposure import CLUSTER_LOCAL, Exposure
from serving.render.hosts import address_in, local_host
from serving.view import View

_WAITING = Condition("IngressReady", "Unknown", "WaitingForComponents", "The routes wait for their backends to serve.")


class Routing(NamedTuple):
    verdict: Condition
    """`IngressReady`."""
    url: str | None = None
    """Where the routes answer, if they do."""
    lost: Collection[Address] = ()

    def is_lost(self, url: str | None) -> bool:
        """Whether it leads to somebody else, and so belongs in no status."""
        return address_in(url or "") in map(str, self.lost)

    def current_url(self, stored: str | None) -> str | None:
        return self.url or (None if self.is_lost(stored) else stored)


def plan_routes(exposure: Exposure, view: View, plan: Plan, *, assume_ready: bool = False) -> Routing:
    """Adds the routes of Standard mode to `plan`. Every backend takes requests."""
    router, owner = choose_router(view), exposure.owner
    try:
        claim = claim_addresses(owner, view)
        exposure = replace(exposure, addresses=claim.granted)
        obstacle = _add_routes(router, router.routes(exposure, view), exposure, view, plan)
    except SpecError as error:
        return refuse_routes(owner, error, view, plan)
    if obstacle:
        plan.children += _routes_of_former_kinds(router, exposure, view)
    withdraw_routes(owner, claim, view, plan)
    if obstacle:
        _keep_routes(owner, view, plan)
    inside = local_host(exposure.entry.service, key_of(owner).namespace, view.cluster_info.cluster_domain)
    url = None if obstacle and not assume_ready else router.url(exposure, view) or f"http://{inside}"
    return routing_of(claim, obstacle or Condition("IngressReady", "True"), url, plan)


def hold_routes(owner: ServingObject, view: View, plan: Plan) -> Routing:
    """For when no routes can be rendered. This works with any spec and any ConfigMap."""
    claim = Claim()
    with suppress(SpecError, ConfigError):
        claim = claim_addresses(owner, view)
    with suppress(ConfigError):
        withdraw_routes(owner, claim, view, plan)
    _keep_routes(owner, view, plan)
    return routing_of(claim, _WAITING, None, plan)


def refuse_routes(owner: ServingObject, error: SpecError, view: View, plan: Plan) -> Routing:
    plan.failures.append(str(error))
    return hold_routes(owner, view, plan)._replace(verdict=Condition("IngressReady", "False", error.reason, str(error)))


def routing_of(claim: Claim, verdict: Condition, url: str | None, plan: Plan) -> Routing:
    """A service that has lost one address still answers at its others, but is not Ready."""
    if conflict := claim.conflict:
        plan.failures.append(conflict.message)
    return Routing(conflict or verdict, url, claim.lost)


def hide_knative_services(owner: ServingObject, view: View, plan: Plan) -> None:
    """Each has a public route of Knative's own, until it is labelled."""

    def must_hide(child: AnyObject) -> bool:
        labels = labels_of(child)
        is_public = KNATIVE_SERVICE.describes(child) and labels.get(KNATIVE_VISIBILITY) != CLUSTER_LOCAL
        return is_public and is_component_private(owner, labels.get(COMPONENT_LABEL, ""), view.config)

    plan.urgent += map(made_private, filter(must_hide, view.children(KNATIVE_SERVICE, owner)))
    plan.children = [made_private(child) if must_hide(child) else child for child in plan.children]


def withdraw_routes(owner: ServingObject, claim: Claim, view: View, plan: Plan) -> None:
    """A route that is public where it must not be, or on somebody else's address, changes before any other child."""
    planned = {(kind_of(child), key_of(child).name): child for child in plan.children}
    lost = {address.host for address in claim.lost}
    for kind, router in ROUTE_KINDS.items():
        for route in view.children(kind, owner):
            child, hosts = (kind, key_of(route).name), router.public_hosts(route, view)
            if not hosts or (lost.isdisjoint(hosts) and not wants_privacy(owner, view.config)):
                continue
            if replacement := planned.get(child) or inner_part(route, hosts, view.config):
                plan.urgent.append(replacement)
            else:
                plan.displaced.add(child)


def _routes_of_former_kinds(router: Router[Any], exposure: Exposure, view: View) -> list[Manifest]:
    """They carry the requests for now, so a canary's share, or its abort, has to reach them."""
    routes = []
    for kind, former in ROUTE_KINDS.items():
        if former is not router and former.can_split and view.children(kind, exposure.owner):
            with suppress(SpecError):
                routes += former.routes(exposure, view)
    return routes


def _keep_routes(owner: ServingObject, view: View, plan: Plan) -> None:
    """Until new routes are usable, old ones for other hosts or of another kind stay, and so does what they point at."""
    for kind, router in ROUTE_KINDS.items():
        planned = [child for child in plan.children if kind.describes(child)]
        names = {key_of(each).name for each in planned}
        hosts = {host for each in planned for host in router.hosts(each)}
        for route in view.children(kind, owner):
            name = key_of(route).name
            if name not in names and (kind, name) not in plan.displaced and not hosts.issuperset(router.hosts(route)):
                plan.kept.add((kind, name))
                plan.keep_workloads(owner, view)


def _add_routes(
    router: Router[Any], routes: list[Manifest], exposure: Exposure, view: View, plan: Plan
) -> Condition | None:
    """Returns why they carry nothing yet."""
    if routes and not view.serves(kind := kind_of(routes[0])):
        return missing_api("IngressReady", kind, f"Routing by {router.name}")

    plan.children += routes
    live = []
    for route in routes:
        name = key_of(route).name
        if (found := view.child(kind_of(route), exposure.owner, name)) is None:
            return Condition("IngressReady", "Unknown", "Deploying", f"{route['kind']} {name} does not exist yet.")
        live.append(found)
    return router.obstacle(exposure, live, view)
