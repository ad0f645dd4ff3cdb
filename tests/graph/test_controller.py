"""The graph controller and webhook in a real manager, on a real API server."""

import pytest

from tests.harness.graphs import call, graph, node
from tests.harness.kube import KubeError
from tests.harness.manager import sklearn_service
from tests.harness.stand_ins import mark_ready
from tests.harness.waiting import wait_for

CHILDREN = ("Deployment", "Service", "HorizontalPodAutoscaler", "Ingress")


def wait_until(kube, status, reason=None):
    def reached():
        ready = kube.condition("InferenceGraph", "chain")
        assert (ready["status"], ready.get("reason")) == (status, reason)
        return ready

    return wait_for(reached)


def children(kube):
    return [kind for kind in CHILDREN if kube.get(kind, "chain")]


def test_a_graph_waits_for_its_service_and_then_gets_a_router_and_a_route(manager, kube, namespace):
    kube.create(graph(node("Sequence", {"serviceName": "iris"})))
    assert "iris to be created" in wait_until(kube, "False", "ServiceNotFound")["message"]

    kube.create(sklearn_service("iris"))
    wait_until(kube, "Unknown", "ServiceNotReady")
    assert children(kube) == []

    mark_ready(kube, "iris-predictor")
    mark_ready(kube, "chain")
    wait_until(kube, "True")
    status = kube.get("InferenceGraph", "chain")["status"]
    assert children(kube) == list(CHILDREN)
    assert (status["url"], status["deploymentMode"]) == (f"http://chain-{namespace}.example.com", "Standard")
    wait_for(lambda: kube.list("Event", fields="reason=InferenceGraphReady"))

    manager.settle(namespace)
    writes = manager.writes(namespace)
    kube.patch("InferenceGraph", "chain", {"metadata": {"annotations": {"salver.dev/note": "unread"}}})
    manager.settle(namespace)
    assert [write for write in manager.writes(namespace)[len(writes) :] if " events " not in write] == []

    kube.delete("InferenceService", "iris")
    wait_until(kube, "False", "ServiceNotFound")
    assert children(kube) == list(CHILDREN)


def test_ready_follows_the_deployment(manager, kube):
    kube.create(graph())
    mark_ready(kube, "chain")
    wait_until(kube, "True")

    unavailable = {"type": "Available", "status": "False", "reason": "MinimumReplicasUnavailable"}
    status = {"availableReplicas": 0, "readyReplicas": 0, "conditions": [unavailable]}
    kube.patch("Deployment", "chain", {"status": status}, subresource="status")

    wait_until(kube, "False", "MinimumReplicasUnavailable")


def test_unwanted_children_go(manager, kube):
    def annotate(key, value):
        kube.patch("InferenceGraph", "chain", {"metadata": {"annotations": {f"serving.kserve.io/{key}": value}}})

    kube.create(graph())
    mark_ready(kube, "chain")
    wait_until(kube, "True")

    annotate("autoscalerClass", "external")
    wait_for(lambda: children(kube) == ["Deployment", "Service", "Ingress"])

    annotate("stop", "True")
    wait_until(kube, "False", "Stopped")
    assert children(kube) == []
    assert "url" not in kube.get("InferenceGraph", "chain")["status"]


def test_a_name_that_is_taken_is_reported(manager, kube):
    kube.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "chain"}, "spec": {"ports": [{"port": 1}]}}
    )
    kube.create(graph())

    assert "Service chain already exists" in wait_until(kube, "False", "NameConflict")["message"]


def test_admission_refuses_and_warns(manager, kube):
    with pytest.raises(KubeError, match="root -> root"):
        kube.create(graph(node("Sequence", {"nodeName": "root"})))

    kube.create(graph(spare=node("Sequence", call())), dryRun="All")
    assert any("spec.nodes[spare]: no step leads here" in warning for warning in kube.warnings)
