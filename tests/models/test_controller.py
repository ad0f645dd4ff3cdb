"""The TrainedModel controller on a real API server, where no pod runs."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving.trained_model.model_list import digest_of, parse_model_list
from tests.harness.agent import Peer
from tests.harness.kube import KubeError
from tests.harness.models import listed, multi_model_service, trained_model, verdicts
from tests.harness.stand_ins import mark_ready
from tests.harness.waiting import wait_for

ALLOCATED = "serving.kserve.io/trainedmodel-allocated"


@pytest.fixture
def ready_service(manager, kube):
    def create(name="host", limit="1Gi"):
        kube.create(multi_model_service(name, limit))
        mark_ready(kube, f"{name}-predictor")
        wait_for(lambda: kube.condition("InferenceService", name)["status"] == "True")

    return create


def models_of(kube, service="host"):
    return listed(kube.get("ConfigMap", f"modelconfig-{service}-0"))


def wait_until_ready_is(kube, name, verdict):
    wait_for(lambda: verdicts(kube.get("TrainedModel", name)["status"])["Ready"] == verdict)
    return kube.get("TrainedModel", name)


def test_a_model_is_listed_and_removed(manager, kube, namespace, ready_service):
    ready_service()
    kube.create(trained_model("iris"))
    model = wait_until_ready_is(kube, "iris", "True")
    assert models_of(kube) == ["iris"]
    assert model["metadata"]["finalizers"] == ["trainedmodel.finalizer"]
    assert model["metadata"]["labels"] == {"inferenceservice": "host", ALLOCATED: "host"}
    assert (
        model["status"]["address"]["url"]
        == f"http://host-predictor.{namespace}.svc.cluster.local/v1/models/iris:predict"
    )
    assert verdicts(model["status"])["Loaded"] == "Unknown NoReplica"

    # MLServer speaks only V2, whether or not the service says so.
    kube.patch("InferenceService", "host", {"spec": {"predictor": {"model": {"runtime": "kserve-mlserver"}}}})
    wait_for(lambda: kube.get("TrainedModel", "iris")["status"]["url"].endswith("/v2/models/iris/infer"))

    kube.delete("ConfigMap", "modelconfig-host-0")
    wait_for(lambda: kube.get("ConfigMap", "modelconfig-host-0") and models_of(kube) == ["iris"])
    kube.delete("TrainedModel", "iris")
    wait_for(lambda: not kube.get("TrainedModel", "iris"))
    assert models_of(kube) == []


def test_the_webhook_lists_every_problem(manager, kube):
    with pytest.raises(KubeError, match=r"(?s)2 problems.*metadata\.name.*spec\.model\.storageUri"):
        kube.create(trained_model("a.b", uri="hf://owner/model"))


def test_a_burst_fills_the_memory_and_the_rest_wait_for_room(manager, kube, namespace, ready_service):
    ready_service(limit="500Mi")
    names = [f"m{number:02}" for number in range(60)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: kube.create(trained_model(name, "10Mi")), names))

    def ready_ones():
        found = {model["metadata"]["name"]: verdicts(model["status"])["Ready"] for model in kube.list("TrainedModel")}
        assert set(found.values()) <= {"True", "False MemoryResourceNotAvailable"}
        return sorted(name for name, verdict in found.items() if verdict == "True")

    admitted = wait_for(ready_ones)
    assert (len(admitted), models_of(kube)) == (50, admitted)
    manager.settle(namespace)
    writes = manager.writes(namespace)
    assert sum("configmaps" in write for write in writes) < 30
    assert sum("trainedmodels" in write for write in writes) <= 2.5 * len(names)

    for name in admitted[:10]:
        kube.delete("TrainedModel", name)
    wait_for(lambda: ready_ones() == sorted(set(names) - set(admitted[:10])))
    wait_for(lambda: models_of(kube) == ready_ones())


def test_a_model_moves_with_its_memory(kube, ready_service):
    ready_service("old"), ready_service("new")
    kube.create(trained_model("mover", "1Gi", parent="old"))
    wait_until_ready_is(kube, "mover", "True")
    kube.create(trained_model("waiter", "1Gi", parent="old"))
    wait_until_ready_is(kube, "waiter", "False MemoryResourceNotAvailable")

    kube.patch("TrainedModel", "mover", {"spec": {"inferenceService": "new"}})
    wait_for(lambda: (models_of(kube, "old"), models_of(kube, "new")) == (["waiter"], ["mover"]))
    wait_for(lambda: "//new-" in kube.get("TrainedModel", "mover")["status"]["address"]["url"])
    assert kube.get("TrainedModel", "mover")["metadata"]["labels"] == {"inferenceservice": "new", ALLOCATED: "new"}


def test_models_go_with_their_parent_and_an_orphan_says_why(kube, ready_service):
    ready_service()
    kube.create(trained_model("child"))
    wait_until_ready_is(kube, "child", "True")
    kube.create(trained_model("orphan", parent="absent"))
    kube.delete("InferenceService", "host")
    wait_for(lambda: not kube.get("InferenceService", "host"))
    wait_for(lambda: kube.list("TrainedModel") == [])
    (event,) = wait_for(lambda: kube.list("Event", fields="involvedObject.name=orphan"))
    assert event["message"] == 'Deleted, because there is no InferenceService "absent"'


def test_a_namespace_that_is_going_is_not_held_up(manager, kube, namespace, ready_service):
    ready_service()
    kube.create(trained_model("iris"))
    wait_until_ready_is(kube, "iris", "True")
    kube.delete("Namespace", namespace)

    def refuses_new_objects():
        try:
            kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}, dryRun="All")
        except KubeError:
            return True

    wait_for(refuses_new_objects)
    # The namespace controller deletes in no set order; this is the worst one.
    kube.delete("ConfigMap", "modelconfig-host-0")
    kube.delete("TrainedModel", "iris")
    wait_for(lambda: not kube.get("TrainedModel", "iris"))


def config_map(text, **metadata):
    metadata = {"name": "modelconfig-host-0", **metadata}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"models.json": text}}


def test_kserves_config_map_is_adopted_whole(manager, kube):
    entries = [{"modelName": "kept", "modelSpec": trained_model("kept")["spec"]["model"]}]
    kube.create(config_map(json.dumps(entries)), fieldManager="manager")
    kube.create(multi_model_service())
    wait_for(lambda: kube.get("ConfigMap", "modelconfig-host-0")["metadata"]["ownerReferences"])
    assert json.loads(kube.get("ConfigMap", "modelconfig-host-0")["data"]["models.json"]) == entries


def test_somebody_elses_config_map_is_left_alone(kube, ready_service):
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "other", "uid": "1", "controller": True}
    before = kube.create(config_map("[]", ownerReferences=[owner]))
    ready_service()
    kube.create(trained_model("iris"))
    wait_until_ready_is(kube, "iris", "False ModelConfigNotWritten")
    assert "belongs to Secret other" in kube.condition("TrainedModel", "iris")["message"]
    assert kube.get("ConfigMap", "modelconfig-host-0") == before
    kube.delete("ConfigMap", "modelconfig-host-0")
    wait_until_ready_is(kube, "iris", "True")


@pytest.fixture
def pod_address(kube, ready_service):
    """A Ready pod of the service, at a loopback address of its own where the test plays the agent."""
    ready_service()
    address = "127." + ".".join(str(random.SystemRandom().randint(100, 250)) for _ in range(3))
    metadata = {
        "name": "replica",
        "labels": {"serving.kserve.io/inferenceservice": "host"},
        "annotations": {"internal.serving.kserve.io/configVolumeName": "modelconfig-host-0"},
    }
    spec = {"containers": [{"name": "kserve-container", "image": "server"}]}
    kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    status = {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
    kube.patch("Pod", "replica", {"status": status}, subresource="status")
    return address, 9081


def test_without_reports_ready_keeps_kserves_meaning(kube, pod_address, running):
    kube.create(trained_model("iris"))
    wait_for(lambda: kube.condition("TrainedModel", "iris", "Loaded")["reason"] == "AgentUnreachable")
    # KServe's agent answers a network probe with an empty 200.
    agent = running(Peer(address=pod_address))
    wait_for(lambda: kube.condition("TrainedModel", "iris", "Loaded")["reason"] == "AgentDoesNotReport")
    assert agent.seen[0].headers["K-Network-Probe"] == "probe"
    assert kube.condition("TrainedModel", "iris")["status"] == "True"


def test_a_pod_is_nudged_until_its_agent_has_the_list(manager, kube, namespace, pod_address, running):
    report = {"revision": "0", "listDigest": digest_of(b"[]"), "models": {}}
    running(Peer(lambda seen: (200, {}, json.dumps(report).encode()), address=pod_address))
    manager.settle(namespace)
    kube.create(trained_model("iris"))
    wait_until_ready_is(kube, "iris", "False Loading")
    wait_for(lambda: manager.writes(namespace).count("patch pods replica") >= 2)
    assert "salver.dev/models-changed" in kube.get("Pod", "replica")["metadata"]["annotations"]

    text = kube.get("ConfigMap", "modelconfig-host-0")["data"]["models.json"].encode()
    found = {"iris": {"digest": parse_model_list(text)["iris"].model_spec.digest, "state": "Loaded"}}
    report |= {"revision": "1", "listDigest": digest_of(text), "models": found}
    wait_until_ready_is(kube, "iris", "True")

    def our_writes():
        manager.settle(namespace)
        return [
            write for write in manager.writes(namespace) if write.split()[1].startswith(("trained", "pods", "config"))
        ]

    before = our_writes()
    manager.restart()
    assert our_writes() == before
