"""A TrainedModel's labels and status, from its parent, the allocation and what the parent's pods report."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from configmap.quantity import format_quantity
from serving.api.conditions import Condition, derive_ready, stamp_conditions
from serving.api.endpoints import predict_path
from serving.api.inference_service import InferenceService
from serving.api.status import ServingObject
from serving.kube.objects import is_ready
from serving.render.model_config_name import MOST_PARTS, model_config_name
from serving.trained_model.allocation import Allocation, describes
from serving.trained_model.api import ALLOCATED_LABEL, PARENT_LABEL, TrainedModelStatus
from serving.trained_model.findings import Replica
from serving.trained_model.loaded import LOADED, NOT_CHECKED, loaded_on_all, loaded_on_demand
from serving.trained_model.model_list import Entry

_FITS = Condition("MemoryResourceAvailable", "True")


@dataclass(frozen=True)
class Parent:
    """What all the models of one service have in common."""

    service: InferenceService
    allocation: Allocation
    stored: dict[str, Entry]
    """What the ConfigMaps really list."""
    write_error: str
    """Why that differs from the allocation, if it does."""
    protocol: str

    def labels(self, model: ServingObject) -> dict[str, str | None]:
        """The labels that the controller keeps. None is one that must be absent."""
        name = model["metadata"]["name"]
        allocated = name in self.stored or name not in self.allocation.over_memory
        return {PARENT_LABEL: self.service.name, ALLOCATED_LABEL: self.service.name if allocated else None}

    def verdicts(self, model: ServingObject, replicas: Sequence[Replica]) -> tuple[Condition, ...]:
        """All that its status says, but for its address. These cost far less."""
        return self._multi_model, self._memory(model), self._service_ready, self._loaded(model, replicas)

    def status(self, model: ServingObject, replicas: Sequence[Replica], now: datetime) -> TrainedModelStatus:
        name = model["metadata"]["name"]
        *admission, loaded = self.verdicts(model, replicas)
        # Where nothing is known about loading, Ready means what it does in KServe: the model is listed.
        is_unseen = loaded.status == "Unknown" and loaded.reason != NOT_CHECKED
        ready = derive_ready(admission if is_unseen else [*admission, loaded])
        stored = (model.get("status") or {}).get("conditions")
        status: TrainedModelStatus = {
            "observedGeneration": model["metadata"].get("generation", 1),
            "conditions": stamp_conditions([*admission, loaded, ready], stored, now),
        }
        if name in self.stored:
            path = predict_path(self.protocol, name)
            if url := self.service.status.get("url"):
                status["url"] = url + path
            if url := (self.service.status.get("address") or {}).get("url"):
                status["address"] = {"url": url + path}
        return status

    @cached_property
    def _service_ready(self) -> Condition:
        if is_ready({"status": self.service.status}):
            return Condition("InferenceServiceReady", "True")
        message = f"InferenceService {self.service.name} is not Ready; `salver why {self.service.name}` gives the cause"
        return Condition("InferenceServiceReady", "False", "InferenceServiceNotReady", message)

    @cached_property
    def _multi_model(self) -> Condition:
        if self.service.spec.predictor.is_multi_model:
            return Condition("IsMMSPredictor", "True")
        message = (
            f"InferenceService {self.service.name} serves one model; use a predictor that has no storageUri "
            "and is not Hugging Face, or a custom container with MULTI_MODEL_SERVER=true"
        )
        return Condition("IsMMSPredictor", "False", "IsNotMMSPredictor", message)

    def _memory(self, model: ServingObject) -> Condition:
        if model["metadata"]["name"] not in self.allocation.over_memory:
            return _FITS
        # The amount that is free is left out: it would rewrite every waiting model whenever one came or went.
        service, limit = self.service.name, self.allocation.policy.memory_limit
        if limit and not self.allocation.policy.shares_memory:
            message = (
                f"{model['spec']['model']['memory']} is more than the {format_quantity(Decimal(limit), binary=True)} "
                f"limit of InferenceService {service}; raise the predictor's resources.limits.memory"
            )
        elif limit:
            message = (
                f"{model['spec']['model']['memory']} does not fit in what other models leave of the "
                f"{format_quantity(Decimal(limit), binary=True)} limit of InferenceService {service}; "
                "raise the predictor's resources.limits.memory or delete a model"
            )
        else:
            message = f"InferenceService {service} has no memory limit; set the predictor's resources.limits.memory"
        return Condition("MemoryResourceAvailable", "False", "MemoryResourceNotAvailable", message)

    def _loaded(self, model: ServingObject, replicas: Sequence[Replica]) -> Condition:
        name = model["metadata"]["name"]
        if (entry := self.stored.get(name)) is None or not describes(entry, model):
            return self._unlisted(model)
        if not self.allocation.policy.on_demand:
            return loaded_on_all(entry, replicas)
        if not entry.checked and name in self.allocation.over_size:
            return self._unlisted(model)
        observed = (model.get("status") or {}).get("observedGeneration")
        is_current = not entry.checked and observed == model["metadata"].get("generation")
        return loaded_on_demand(entry, replicas, Condition.of(model, LOADED) if is_current else None)

    def _unlisted(self, model: ServingObject) -> Condition:
        config = f"ConfigMap {model_config_name(self.service.name)}"
        if model["metadata"]["name"] in self.allocation.over_size:
            if self.allocation.policy.on_demand:
                message = f"the list would pass its {MOST_PARTS} ConfigMaps; move models to another InferenceService"
            else:
                message = f"{config} would pass the limit of 1 MiB; load on demand, or move models to another service"
            return Condition(LOADED, "False", "ModelConfigFull", message)
        if self.allocation.lists(model):
            return Condition(LOADED, "False", "ModelConfigNotWritten", f"cannot write {config}: {self.write_error}")
        return Condition(LOADED, "False", "NotAdmitted", "not given to the pods until the other conditions are True")


def without_parent(model: ServingObject, service: str, now: datetime) -> TrainedModelStatus:
    """The service was deleted and its pods were not, so the model may be served, but nobody follows it."""
    message = f"InferenceService {service} was deleted without its pods; create it again to take them back"
    conditions = [
        Condition(type_, "Unknown", "ParentNotFound", message) for type_ in ("InferenceServiceReady", "Ready")
    ]
    return {
        "observedGeneration": model["metadata"].get("generation", 1),
        "conditions": stamp_conditions(conditions, (model.get("status") or {}).get("conditions"), now),
    }
