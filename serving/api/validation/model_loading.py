"""Where the annotations on loading TrainedModels can have their effect."""

from collections.abc import Iterator

from configmap.modes import DeploymentMode
from serving.api.inference_service import InferenceService
from serving.api.model_loading import LOAD_TIMEOUT, MODEL_DISK, MODEL_LOADING, ON_DEMAND, LoadingSettings
from serving.api.problems import Problem, annotation_path
from serving.api.validation.access import check_on_the_whole, check_standard_mode


def check_model_loading(service: InferenceService, mode: DeploymentMode) -> Iterator[Problem]:
    keys = LoadingSettings.parsers()
    yield from check_on_the_whole(service, keys)
    on_demand = service.annotations.get(MODEL_LOADING) == ON_DEMAND
    for key in filter(service.annotations.__contains__, keys):
        if not service.spec.predictor.is_multi_model:
            cause = "is for a predictor that takes TrainedModels, and this one serves a model of its own"
            yield Problem(annotation_path(key), cause, "remove it, or the predictor's storageUri")
        elif key in (LOAD_TIMEOUT, MODEL_DISK) and not on_demand:
            fix = f"add {MODEL_LOADING}: {ON_DEMAND}"
            yield Problem(annotation_path(key), "has no effect while every pod loads every model", fix, warning=True)
    if on_demand:
        yield from check_standard_mode(MODEL_LOADING, mode)
