"""Where an InferenceService takes predictions: what a step's `serviceName` stands for."""

from collections.abc import Sequence

from serving.api.containers import TRANSFORMER_CONTAINER, container_named, env_value
from serving.api.inference_service import InferenceService
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME
from serving.kube.objects import Key, Manifest
from serving.render.errors import SpecError
from serving.view import View

_PATHS = {"v1": "/v1/models/{}:predict", "v2": "/v2/models/{}/infer"}


def predict_path(service: InferenceService, view: View, *, runtime_decides: bool = False) -> str:
    """Empty for a gRPC or multi-model service. Raises `SpecError` if its runtime names no protocol that will do.

    With `runtime_decides` the answer is KServe's, for which a named runtime's first protocol beats the service's own.
    """
    return _PATHS.get(_protocol(service, view, runtime_decides), "").format(model_name(service))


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


def _protocol(service: InferenceService, view: View, runtime_decides: bool) -> str:
    transformer, predictor = service.spec.transformer, service.spec.predictor
    if transformer and transformer.containers:
        return _declared_protocol(transformer.containers[0])
    if predictor.is_multi_model:
        return ""
    if (block := predictor.block) is None:
        containers = predictor.containers or [{}]
        return _declared_protocol(container_named(containers, TRANSFORMER_CONTAINER) or containers[0])
    runtime = predictor.model and predictor.model.runtime
    if runtime and (runtime_decides or not block.protocol_version):
        spoken = _protocols_of(runtime, service.namespace, view)
        if spoken is None and not block.protocol_version:
            # A guess could restart the router with the wrong path, while the service's old pods still serve.
            message = f"InferenceService {service.name} takes its protocol from runtime {runtime}, which is absent."
            raise SpecError("RuntimeNotRecognized", f"{message} Create it, or set protocolVersion.")
        if usable := [protocol for protocol in spoken or () if protocol in _PATHS]:
            return usable[0]
        if spoken and not block.protocol_version:
            raise SpecError(
                "UnsupportedProtocol",
                f"InferenceService {service.name} uses runtime {runtime}, which speaks only {', '.join(spoken)}, "
                "and a graph calls its steps over HTTP. Choose a runtime that speaks v1 or v2.",
            )
    return block.protocol_version or "v1"


def _declared_protocol(container: Manifest) -> str:
    declared = env_value(container, "PROTOCOL")
    return "v1" if declared is None else declared


def _protocols_of(name: str, namespace: str, view: View) -> list[str] | None:
    """None if there is no such runtime."""
    runtime = view.get(SERVING_RUNTIME, Key(namespace, name)) or view.get(CLUSTER_SERVING_RUNTIME, Key("", name))
    return None if runtime is None else runtime.get("spec", {}).get("protocolVersions") or []
