"""Builders for the pods and inputs of pod mutation."""

import json

from serving.kube.kinds import SECRET, SERVICE_ACCOUNT
from serving.render.injection.inputs import INTERNAL, Inputs
from tests.harness.manager import parse_config

SIZE = {"cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"}
RESOURCES = {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "100m", "memory": "100Mi"}}
_CONFIG = {"storageInitializer": {"image": "initializer", **SIZE}, "agent": {"image": "agent", **SIZE}}


def inputs(*objects, service=None, read=None, **config):
    """Inputs that hold `objects`. Each keyword is a ConfigMap key, with the fields to set in it."""
    data = {key: json.dumps(_CONFIG.get(key, {}) | config.get(key, {})) for key in _CONFIG | config}
    kinds = (SECRET.name, SERVICE_ACCOUNT.name)
    stored = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
    return Inputs(
        parse_config(data),
        "team",
        read or (lambda references: [stored.get((kind.name, key.name)) for kind, key in references]),
        storage_containers=[obj for obj in objects if obj["kind"] not in kinds],
        service=service,
    )


def model_pod(uri=None, *, internal=None, annotations=None, labels=None, **spec):
    """A predictor's pod. `internal` holds annotations of the controller's, without their prefix."""
    internal = (internal or {}) | ({"storage-initializer-sourceuri": uri} if uri else {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "iris-0",
            "labels": {"serving.kserve.io/inferenceservice": "iris", "component": "predictor"} | (labels or {}),
            "annotations": {INTERNAL + key: value for key, value in internal.items()} | (annotations or {}),
        },
        "spec": {"containers": [{"name": "kserve-container", "image": "server"}], **spec},
    }


def secret(name, data, annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def account(*secrets, name="default", annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    references = [{"name": each} for each in secrets]
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata, "secrets": references}


def storage_container(name, *formats, container=None, **spec):
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "ClusterStorageContainer",
        "metadata": {"name": name},
        "spec": {"container": container or {"image": name}, "supportedUriFormats": list(formats), **spec},
    }


def environment_of(container):
    """A container's variables: text, or `(secret, key)` for a reference."""
    return {
        variable["name"]: tuple(map(reference.get, ("name", "key"))) if reference else variable.get("value", "")
        for variable in container.get("env", ())
        for reference in [variable.get("valueFrom", {}).get("secretKeyRef")]
    }
