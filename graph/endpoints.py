"""The path at which an InferenceService, or one of its TrainedModels, takes predictions."""

from serving.api.containers import env_value
from serving.api.endpoints import PREDICT_PATHS, declared_protocol, model_name, predict_path
from serving.api.inference_service import InferenceService
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.kube.objects import Key, Manifest
from serving.render.errors import SpecError
from serving.render.server_types import bind
from serving.view import View


def service_path(service: InferenceService, view: View, *, runtime_decides: bool = False) -> str:
    """Empty for a gRPC or multi-model service. Raises `SpecError` if its runtime names no protocol that will do.

    With `runtime_decides` the answer is KServe's, for which a named runtime's first protocol beats the service's own.
    """
    if service.spec.predictor.is_multi_model and not _has_transformer(service):
        return ""
    protocol = _protocol(service, view, runtime_decides)
    return predict_path("v1" if protocol is None else protocol, model_name(service))


def model_path(name: str, parent: InferenceService, view: View) -> str:
    """Raises `SpecError` unless the parent speaks a protocol that will do."""
    protocol = _bound_protocol(parent, view) or _protocol(parent, view, runtime_decides=False) or "v1"
    if protocol not in PREDICT_PATHS:
        raise SpecError(
            "UnsupportedProtocol",
            f"TrainedModel {name} is served by InferenceService {parent.name}, which speaks {protocol}, "
            "and a graph calls its steps over HTTP. Have that service speak v1 or v2.",
        )
    return predict_path(protocol, name)


def _bound_protocol(service: InferenceService, view: View) -> str | None:
    """What the pods of a named runtime are set up for. MLServer's speak V2 even if the runtime lists nothing."""
    model = service.spec.predictor.model
    if _has_transformer(service) or not (model and model.runtime):
        return None
    runtime = _runtime(model.runtime, service.namespace, view)
    return bind(model, view.parse(ServingRuntime, runtime), service.name).model.protocol_version if runtime else None


def _has_transformer(service: InferenceService) -> bool:
    return bool(service.spec.transformer and service.spec.transformer.containers)


def _protocol(service: InferenceService, view: View, runtime_decides: bool) -> str | None:
    transformer, predictor = service.spec.transformer, service.spec.predictor
    if transformer and transformer.containers:
        return env_value(transformer.containers[0], "PROTOCOL")
    if (block := predictor.block) is None:
        return declared_protocol(predictor)
    runtime = predictor.model and predictor.model.runtime
    if runtime and (runtime_decides or not block.protocol_version):
        spoken = _protocols_of(runtime, service.namespace, view)
        if spoken is None and not block.protocol_version:
            # A guess could restart the router with the wrong path, while the service's old pods still serve.
            message = f"InferenceService {service.name} takes its protocol from runtime {runtime}, which is absent."
            raise SpecError("RuntimeNotRecognized", f"{message} Create it, or set protocolVersion.")
        if usable := [protocol for protocol in spoken or () if protocol in PREDICT_PATHS]:
            return usable[0]
        if spoken and not block.protocol_version:
            raise SpecError(
                "UnsupportedProtocol",
                f"InferenceService {service.name} uses runtime {runtime}, which speaks only {', '.join(spoken)}, "
                "and a graph calls its steps over HTTP. Choose a runtime that speaks v1 or v2.",
            )
    return block.protocol_version or "v1"


def _protocols_of(name: str, namespace: str, view: View) -> list[str] | None:
    """None if there is no such runtime."""
    runtime = _runtime(name, namespace, view)
    return None if runtime is None else runtime.get("spec", {}).get("protocolVersions") or []


def _runtime(name: str, namespace: str, view: View) -> Manifest | None:
    return view.get(SERVING_RUNTIME, Key(namespace, name)) or view.get(CLUSTER_SERVING_RUNTIME, Key("", name))
