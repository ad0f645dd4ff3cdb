"""Other people's objects that name a service as an owner but not as their controller, and are cached as stubs."""

import pytest

from tests.harness.stand_ins import mark_ready
from tests.harness.waiting import wait_for
from tests.harness.world import custom, service

APP = {"app": "theirs"}
POD = {"metadata": {"labels": APP}, "spec": {"containers": [{"name": "theirs", "image": "theirs:1"}]}}
TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "theirs"}
BACKEND = {"service": {"name": "theirs", "port": {"number": 80}}}

TAKEN = {
    "Service": ("v1", "iris-transformer", {"ports": [{"port": 1234}]}),
    "Deployment": ("apps/v1", "iris-transformer", {"selector": {"matchLabels": APP}, "template": POD}),
    "HorizontalPodAutoscaler": ("autoscaling/v2", "iris-transformer", {"scaleTargetRef": TARGET, "maxReplicas": 2}),
    "Ingress": ("networking.k8s.io/v1", "iris", {"defaultBackend": BACKEND}),
}


@pytest.mark.parametrize("kind", TAKEN)
def test_a_taken_name_is_a_conflict_until_the_object_goes(manager, kube, kind):
    api_version, name, spec = TAKEN[kind]
    stopped = kube.apply(service(annotations={"serving.kserve.io/stop": "true"}))
    owner = {"apiVersion": stopped["apiVersion"], "kind": stopped["kind"], "name": "iris"}
    metadata = {"name": name, "ownerReferences": [owner | {"uid": stopped["metadata"]["uid"]}]}
    theirs = kube.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})

    kube.apply(service(transformer=custom()))
    mark_ready(kube, "iris-predictor")
    if kind == "Ingress":
        mark_ready(kube, "iris-transformer")
    wait_for(lambda: kube.condition("InferenceService", "iris").get("reason") == "NameConflict")
    assert f"{kind} {name} already exists" in kube.condition("InferenceService", "iris")["message"]
    assert kube.get(kind, name) == theirs

    kube.delete(kind, name)
    mark_ready(kube, "iris-transformer")
    wait_for(lambda: kube.condition("InferenceService", "iris")["status"] == "True")
