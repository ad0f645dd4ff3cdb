"""What the server and its models say of themselves, in the shape of V2's JSON."""

from typing import Any

from serving.pod.server.models.model import Model
from serving.pod.server.protocols.tensors import datatype_of
from serving.pod.server.tables.signature import TensorInfo

# Clients know the server by this name, and the version is that of the API which it follows.
SERVER = {"name": "kserve", "version": "0.20.0", "extensions": ["model_repository_extension", "binary_tensor_data"]}


def model_metadata(name: str, model: Model) -> dict[str, Any]:
    return {
        "name": name,
        "versions": None,
        "platform": model.platform,
        "inputs": list(map(_tensor, model.signature.inputs)),
        "outputs": list(map(_tensor, model.outputs)),
    }


def _tensor(info: TensorInfo) -> dict[str, Any]:
    tensor = {"name": info.name, "datatype": datatype_of(info.dtype), "shape": list(info.shape)}
    return tensor | {"parameters": info.facts} if info.facts else tensor
