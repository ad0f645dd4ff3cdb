"""What a step's `serviceName` stands for: an InferenceService, or else a TrainedModel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import cast

from graph.api import InferenceGraph
from serving.api.conditions import Condition
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.status import InferenceServiceStatus, ServingObject
from serving.kube.objects import Key, is_observed
from serving.plan.service import plan_service
from serving.trained_model.api import TRAINED_MODEL, parent_name
from serving.view import View


@dataclass(frozen=True)
class Target:
    service: ServingObject | None
    """The InferenceService that takes the step's requests, and has its keys. None if a model's parent is absent."""
    model: ServingObject | None = None

    @property
    def address(self) -> str:
        """Never a model's own, which comes and goes with its admission and would restart the router."""
        return _address(self.service) if self.service else ""

    @property
    def readiness(self) -> str:
        """The status of a condition."""
        if self.model and is_stale(self.model):
            return "Unknown"
        status = Condition.of(self.model or self.service or {}, "Ready").status
        return "Unknown" if status == "True" and not self.address else status


Targets = Mapping[str, Target | None]
"""By `serviceName`. None is a name that nothing has."""


def find_targets(graph: InferenceGraph, view: View, *, assume_ready: bool) -> Targets:
    """With `assume_ready`, a service that has no address yet gets the status that it is going to have."""

    @cache
    def service_named(name: str) -> ServingObject | None:
        service = view.get(INFERENCE_SERVICE, Key(graph.namespace, name))
        if assume_ready and service and not _address(service):
            planned = plan_service(service, view, assume_ready=True).status
            return {**service, "status": cast(InferenceServiceStatus, planned or {})}
        return service

    def target_named(name: str) -> Target | None:
        if service := service_named(name):
            return Target(service)
        model = view.get(TRAINED_MODEL, Key(graph.namespace, name))
        return Target(service_named(parent_name(model)), model) if model else None

    return {name: target_named(name) for name in graph.spec.service_names}


def is_stale(model: ServingObject) -> bool:
    """Whether its status is about an earlier spec. KServe's manager never says which, so its word stands."""
    return "observedGeneration" in (model.get("status") or {}) and not is_observed(model)


def _address(service: ServingObject) -> str:
    return ((service.get("status") or {}).get("address") or {}).get("url") or ""
