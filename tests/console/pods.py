"""Pods and TrainedModels as the console meets them."""

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def pod(name, service="iris", revision="iris-predictor", *, ready=True, source=None, labels=None):
    labels = {"salver.dev/access": "counts"} if labels is None else labels
    own = {"serving.kserve.io/inferenceservice": service, "component": "predictor", "app": f"isvc.{revision}"}
    annotations = {"internal.serving.kserve.io/storage-initializer-sourceuri": source} if source else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": own | labels, "annotations": annotations},
        "spec": {"containers": [{"name": "agent", "image": "agent"}]},
        "status": {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def trained_model(name, parent, memory="1Mi", framework="sklearn", labels=None):
    source = {"storageUri": "s3://b/m", "framework": framework, "memory": memory}
    return {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "TrainedModel",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {"inferenceService": parent, "model": source},
    }


def split(service, canary_percent, *conditions):
    """The status of a service with a new revision beside its stable one."""
    traffic = [
        {"revisionName": f"{service}-predictor-new", "latestRevision": True, "percent": canary_percent},
        {"revisionName": f"{service}-predictor-old", "tag": "prev", "percent": 100 - canary_percent},
    ]
    return {
        "conditions": [*READY["conditions"], *conditions],
        "url": f"http://{service}.example.com",
        "deploymentMode": "Standard",
        "components": {"predictor": {"traffic": traffic}},
    }
