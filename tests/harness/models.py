"""TrainedModels, their parents, and what to look at in them."""

import json

from serving.api.inference_service import InferenceService
from serving.api.model_loading import loads_on_demand
from serving.render.model_config_name import MOST_PARTS
from serving.trained_model.allocation import Policy, allocate, memory_limit
from serving.trained_model.model_config import stored_list, update_model_configs

ON_DEMAND = {"salver.dev/model-loading": "on-demand"}


def multi_model_service(name="host", limit="1Gi", **metadata):
    model = {"modelFormat": {"name": "sklearn"}}
    if limit:
        model["resources"] = {"requests": {"memory": limit}, "limits": {"memory": limit}}
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": name, **metadata},
        "spec": {"predictor": {"model": model}},
    }


def trained_model(name, memory="1Mi", uri=None, parent="host", **metadata):
    model = {"storageUri": uri or f"gs://models/{name}", "framework": "sklearn", "memory": memory}
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "TrainedModel",
        "metadata": {"name": name, **metadata},
        "spec": {"inferenceService": parent, "model": model},
    }


def settle_list(service, models, configs=(), replicas=(), admitting=True, names_in_use=()):
    """One pass of the controller over the list: the allocation, and the ConfigMaps as they should be."""
    configs, on_demand = [*configs, *[None] * (MOST_PARTS - len(configs))], loads_on_demand(service)
    policy = Policy(memory_limit(InferenceService.parse(service).spec.predictor), admitting, on_demand, not on_demand)
    allocation = allocate(policy, models, stored_list(service, configs, names_in_use), replicas)
    return allocation, update_model_configs(configs, service, allocation)


def listed(config_map):
    return [entry["modelName"] for entry in json.loads(config_map["data"]["models.json"])]


def verdicts(status):
    """Each condition as "True", or as its status and reason."""
    return {each["type"]: f"{each['status']} {each.get('reason', '')}".strip() for each in status["conditions"]}
