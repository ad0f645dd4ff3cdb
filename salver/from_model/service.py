"""A model that has been recognised, and the InferenceService that serves it."""

from dataclasses import dataclass

from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.objects import Manifest
from serving.pod.server.formats import FORMATS

MLFLOW, GGUF, HUGGING_FACE = "mlflow", "gguf", "huggingface"
MODEL_FORMATS = (*FORMATS, MLFLOW, GGUF, HUGGING_FACE)
"""Those that the local cluster can serve."""


@dataclass(frozen=True)
class FoundModel:
    name: str
    format: str
    uri: str
    args: tuple[str, ...] = ()
    """For the model's server."""


def service_for(model: FoundModel) -> Manifest:
    block: Manifest = {"modelFormat": {"name": model.format}, "storageUri": model.uri}
    if model.args:
        block["args"] = list(model.args)
    return {
        "apiVersion": INFERENCE_SERVICE.api_version,
        "kind": INFERENCE_SERVICE.name,
        "metadata": {"name": model.name},
        "spec": {"predictor": {"model": block}},
    }
