"""Where a server takes predictions, as far as an InferenceService's spec says."""

from collections.abc import Sequence

from serving.api.containers import TRANSFORMER_CONTAINER, container_named, env_value
from serving.api.inference_service import InferenceService
from serving.api.predictor import Predictor
from serving.kube.objects import Manifest

PREDICT_PATHS = {"v1": "/v1/models/{}:predict", "v2": "/v2/models/{}/infer"}


def predict_path(protocol: str, model: str) -> str:
    """Empty for a protocol that is not over HTTP."""
    return PREDICT_PATHS.get(protocol, "").format(model)


def declared_protocol(predictor: Predictor) -> str | None:
    if predictor.block:
        return predictor.block.protocol_version
    containers = predictor.containers
    return env_value(container_named(containers, TRANSFORMER_CONTAINER) or next(iter(containers), None), "PROTOCOL")


def model_name(service: InferenceService) -> str:
    transformer, predictor = service.spec.transformer, service.spec.predictor
    if transformer and (name := _flagged_name(transformer.containers)):
        return name
    if predictor.model is None:
        return _flagged_name(predictor.containers) or service.name
    container = predictor.model.container
    return env_value(container, "MLSERVER_MODEL_NAME") or _flagged_name([container]) or service.name


def _flagged_name(containers: Sequence[Manifest]) -> str:
    """The first container's last `--model_name`."""
    arguments = (containers[0].get("args") if containers else None) or []
    name = ""
    for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        flag, equals, value = argument.partition("=")
        if flag == "--model_name" and (equals or not following.startswith("--")):
            name = value if equals else following
    return name
