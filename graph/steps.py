"""The InferenceServices that a graph's steps name: whether they are Ready, and the URLs to call."""

from collections.abc import Iterable, Mapping
from typing import cast

from graph.api import InferenceGraph
from graph.endpoints import step_path
from serving.api.conditions import Condition
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.status import InferenceServiceStatus, ServingObject
from serving.kube.objects import Key, is_ready
from serving.plan.service import plan_service
from serving.view import View

STEPS_READY = "StepsReady"

_MOST_NAMES = 5

Services = Mapping[str, ServingObject | None]
"""By name. None is one that does not exist."""


def find_services(graph: InferenceGraph, view: View, *, assume_ready: bool) -> Services:
    """With `assume_ready`, a service that has no address yet gets the status that it is going to have."""
    services = {name: view.get(INFERENCE_SERVICE, Key(graph.namespace, name)) for name in graph.spec.service_names}
    for name, service in services.items():
        if assume_ready and service and not _address(service):
            planned = plan_service(service, view, assume_ready=True).status
            services[name] = {**service, "status": cast(InferenceServiceStatus, planned or {})}
    return services


def step_urls(services: Services, view: View, *, runtime_decides: bool = False) -> dict[str, str] | None:
    """None until every service has an address."""
    urls = {}
    for name, service in services.items():
        if service is None or not (address := _address(service)):
            return None
        parsed = view.parse(InferenceService, service)
        urls[name] = address + step_path(parsed, view, runtime_decides=runtime_decides)
    return urls


def steps_condition(services: Services) -> Condition:
    if missing := [name for name, service in services.items() if service is None]:
        message = f"Waiting for {_list_services(missing)} to be created in this namespace."
        return Condition(STEPS_READY, "False", "ServiceNotFound", message)
    found = {name: service for name, service in services.items() if service}
    if unready := [name for name, service in found.items() if not (is_ready(service) and _address(service))]:
        message = f"Waiting for {_list_services(unready)} to be Ready. `salver why {unready[0]}` gives the cause."
        has_failed = any(Condition.of(found[name], "Ready").status == "False" for name in unready)
        return Condition(STEPS_READY, "False" if has_failed else "Unknown", "ServiceNotReady", message)
    return Condition(STEPS_READY, "True")


def _address(service: ServingObject) -> str:
    return ((service.get("status") or {}).get("address") or {}).get("url") or ""


def _list_services(names: Iterable[str]) -> str:
    first, *others = names
    if not others:
        return f"InferenceService {first}"
    more = f" and {len(others) - _MOST_NAMES} more" if len(others) > _MOST_NAMES else ""
    return f"InferenceServices {', '.join([first, *others[:_MOST_NAMES]])}{more}"
