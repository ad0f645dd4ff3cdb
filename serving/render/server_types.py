"""What particular model servers need that their runtimes cannot say: a protocol, settings and an image variant."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from serving.api.component import MODEL_MOUNT_PATH
from serving.api.containers import env_value
from serving.api.gpu import has_nvidia_limit
from serving.api.predictor import Model
from serving.api.runtime import ServingRuntime
from serving.kube.objects import Manifest
from serving.render.runtime_selection import best_protocol

_PROTOCOLS = {"mlserver": "v2", "torchserve": "v1", "tritonserver": "v2"}
MLSERVER_CLASSES = {
    "xgboost": "mlserver_xgboost.XGBoostModel",
    "lightgbm": "mlserver_lightgbm.LightGBMModel",
    "mlflow": "mlserver_mlflow.MLflowRuntime",
}
_HAS_GPU_TAG = ("tensorflow-serving", "torchserve", "huggingfaceserver")
_TAG = re.compile(r":[\w.\-]*\Z", re.ASCII)


@dataclass(frozen=True)
class Binding:
    """A model fitted to its runtime. None of this is stored on the service."""

    model: Model
    runtime: ServingRuntime
    labels: Mapping[str, str]
    """These act as labels of the service, which is how a runtime's placeholders read them."""


def bind(model: Model, runtime: ServingRuntime, service_name: str) -> Binding:
    server_type = runtime.server_type
    protocol = model.protocol_version or _PROTOCOLS.get(server_type) or best_protocol(runtime)
    has_model = model.storage_uri is not None or model.storage is not None
    labels: dict[str, str] = {}
    env: dict[str, str] = {}
    args: list[str] = []

    if server_type == "mlserver":
        labels["modelClass"] = MLSERVER_CLASSES.get(model.model_format.name, "mlserver_sklearn.SKLearnModel")
        one = {"MLSERVER_MODEL_NAME": service_name, "MLSERVER_MODEL_URI": MODEL_MOUNT_PATH}
        wanted = one if has_model else {"MLSERVER_LOAD_MODELS_AT_STARTUP": "false"}
        env = {name: value for name, value in wanted.items() if env_value(model.container, name) is None}
    elif server_type == "torchserve":
        labels["serviceEnvelope"] = "kservev2" if protocol in ("v2", "grpc-v2") else "kserve"
        env["PROTOCOL_VERSION"] = protocol or "v1"
    elif server_type == "tritonserver" and not has_model:
        args.append("--model-control-mode=explicit")

    changes: Manifest = {"runtime": runtime.name, "protocol_version": protocol}
    if env:
        added = [{"name": name, "value": value} for name, value in env.items()]
        changes["env"] = [*(model.container.get("env") or ()), *added]
    if args:
        changes["args"] = [*(model.container.get("args") or ()), *args]
    return Binding(model.model_copy(update=changes), runtime, labels)


def server_image(container: Manifest, binding: Binding) -> str:
    """The container's image with the tag that the model asks for, or the variant that suits its hardware."""
    image: str = container.get("image") or ""
    version, server_type = binding.model.runtime_version, binding.runtime.server_type
    if "@sha256:" in image:
        return image
    repository = _TAG.sub("", image)
    tag = image.removeprefix(repository)
    if version is not None:
        return f"{repository}:{version}"
    if tag and has_nvidia_limit(container) and server_type in _HAS_GPU_TAG:
        return f"{image.removesuffix('-gpu')}-gpu"
    if tag and not has_nvidia_limit(container) and server_type == "vllmserver":
        return f"{repository.removesuffix('-cpu')}-cpu{tag}"
    return image
