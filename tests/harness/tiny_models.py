"""Containers, runtimes and services around tiny_server.py, for tests in which the prediction is not the point."""

from pathlib import Path

_SERVER = str(Path(__file__).with_name("tiny_server.py"))
_FROM_STORAGE = "@/mnt/models/answer"


def tiny_container(answer, **fields):
    return {"name": "kserve-container", "image": "python", "command": ["python", "-P", _SERVER, answer], **fields}


def save_tiny_model(folder, answer):
    """Returns its URI."""
    folder.mkdir(exist_ok=True)
    (folder / "answer").write_text(answer)
    return f"file://{folder}"


def tiny_service(name, answer, folder):
    """Its model is saved in that folder, and reaches the pod through the storage initializer."""
    container = tiny_container(_FROM_STORAGE, env=[{"name": "STORAGE_URI", "value": save_tiny_model(folder, answer)}])
    header = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": {"name": name}}
    return header | {"spec": {"predictor": {"containers": [container]}}}


def tiny_runtime(model_format):
    """In its namespace it takes the place of the stock runtime for that format."""
    header = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "ServingRuntime", "metadata": {"name": "tiny"}}
    formats = [{"name": model_format, "autoSelect": True, "priority": 2}]
    return header | {"spec": {"supportedModelFormats": formats, "containers": [tiny_container(_FROM_STORAGE)]}}
