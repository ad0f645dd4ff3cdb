"""Where the annotation that balances load can have its effect."""

from collections.abc import Iterator

from configmap.modes import DeploymentMode
from serving.api.inference_service import InferenceService
from serving.api.load_balancing import LOAD_BALANCING
from serving.api.model_loading import MODEL_LOADING, ON_DEMAND
from serving.api.problems import Problem, annotation_path
from serving.api.validation.access import check_on_the_whole, check_standard_mode


def check_load_balancing(service: InferenceService, mode: DeploymentMode) -> Iterator[Problem]:
    yield from check_on_the_whole(service, [LOAD_BALANCING])
    if LOAD_BALANCING not in service.annotations:
        return
    yield from check_standard_mode(LOAD_BALANCING, mode)
    if service.annotations.get(MODEL_LOADING) == ON_DEMAND:
        cause = "pods that load models on demand pass each request to the one with its model"
        yield Problem(annotation_path(LOAD_BALANCING), cause, "remove it")
