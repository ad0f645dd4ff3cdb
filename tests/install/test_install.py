"""`salver install` and `uninstall` on an empty cluster, and over an older Salver."""

import json

import pytest

from salver import manifests
from tests.harness.bare_cluster import WEBHOOK_KINDS
from tests.harness.kube import load_yaml
from tests.harness.waiting import wait_for

MANAGER = "kserve-controller-manager"
IRIS = {
    "apiVersion": "serving.kserve.io/v1beta1",
    "kind": "InferenceService",
    "metadata": {"name": "iris", "namespace": "default"},
    "spec": {"predictor": {"model": {"modelFormat": {"name": "onnx"}, "storageUri": "s3://models/iris"}}},
}


def container(kube, name=MANAGER):
    return kube.get("Deployment", name)["spec"]["template"]["spec"]["containers"][0]


def what_models_are_made_from(kube):
    runtimes = kube.list("ClusterServingRuntime") + kube.list("ClusterStorageContainer")
    data = kube.get("ConfigMap", "inferenceservice-config")["data"]
    return {obj["metadata"]["name"]: obj["spec"] for obj in runtimes} | {key: json.loads(data[key]) for key in data}


def may(kube, account, verb, resource, namespace):
    attributes = {"verb": verb, "resource": resource, "namespace": namespace}
    spec = {"user": f"system:serviceaccount:{account}", "resourceAttributes": attributes}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}, "spec": spec}
    return kube.create(review)["status"]["allowed"]


def test_one_pass_installs_everything_and_a_second_changes_nothing(bare_cluster):
    bare_cluster.remove_crds()
    bare_cluster.install("--registry=registry.test/ml", "--tag=1")
    first = bare_cluster.installed()
    assert container(bare_cluster.kube)["image"] == "registry.test/ml/manager:1"
    assert len(bare_cluster.kube.list("ClusterServingRuntime")) == len(manifests.runtimes()) - 1

    bare_cluster.install("--tag=1")
    assert bare_cluster.installed() == first
    assert len(bare_cluster.crds()) == 6


def test_an_upgrade_leaves_alone_what_models_are_made_from_until_asked(bare_cluster):
    kube = bare_cluster.kube
    bare_cluster.install("--registry=registry.test/ml", "--tag=old")
    bare_cluster.drop_webhooks()
    kube.create(IRIS)
    kube.delete("ClusterServingRuntime", "salver-onnxserver")  # Putting it back would move `iris` off Triton.
    tuning = [
        {"op": "replace", "path": "/spec/replicas", "value": 3},
        {"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--zap-log-level=debug"},
    ]
    kube.patch("Deployment", MANAGER, tuning, type="json")
    before, arguments = what_models_are_made_from(kube), container(kube)["args"]

    bare_cluster.install("--tag=2")

    assert what_models_are_made_from(kube) == before
    assert container(kube)["image"] == container(kube, "salver-activator")["image"] == "registry.test/ml/manager:2"
    assert (container(kube)["args"], kube.get("Deployment", MANAGER)["spec"]["replicas"]) == (arguments, 3)

    router = {"Image": "salver/router:old", "headers": {"propagate": ["Trace"]}}
    kube.patch("ConfigMap", "inferenceservice-config", {"data": {"router": json.dumps(router)}})
    bare_cluster.drop_webhooks()
    bare_cluster.install("--tag=new", "--update-runtimes")

    after = what_models_are_made_from(kube)
    assert ":old" not in json.dumps(after)
    assert after["router"] == {"image": "registry.test/ml/router:new", "headers": {"propagate": ["Trace"]}}


def test_a_single_namespace_install_has_no_rights_elsewhere_and_stays_so(bare_cluster):
    kube, account = bare_cluster.kube.within("team"), "team:salver-manager"
    bare_cluster.install("--namespace=team")
    wait_for(lambda: may(kube, account, "get", "secrets", "default"))
    assert not may(kube, account, "list", "secrets", "team")

    bare_cluster.install("--single-namespace")
    bare_cluster.install("--tag=2")

    wait_for(
        lambda: may(kube, account, "get", "secrets", "team") and not may(kube, account, "get", "secrets", "default")
    )
    assert not may(kube, "team:salver-activator", "list", "pods", "default")
    assert kube.create(IRIS, dryRun="All")  # Outside `team`, no webhook stands in the way.

    bare_cluster.install("--all-namespaces")
    assert not any("--namespaces" in argument for argument in container(kube)["args"])
    assert "metadata.name" not in json.dumps([obj["webhooks"] for kind in WEBHOOK_KINDS for obj in kube.list(kind)])


def test_confining_an_install_does_not_abandon_services(bare_cluster):
    bare_cluster.kube.create(IRIS)
    assert "abandon the InferenceServices in default" in bare_cluster.install("--single-namespace", succeeds=False)


REFUSALS = {
    "a gateway without Istio": (["--istio-gateway"], "needs Istio"),
    "a URL for a registry": (["--registry=https://registry.test"], "is not a prefix"),
    "a tag with a space": (["--tag=1 2"], "is not an image tag"),
    "a namespace in capitals": (["-n", "KServe"], "is not a namespace name"),
}


@pytest.mark.parametrize(("arguments", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_refusal_leaves_no_trace(bare_cluster, arguments, message):
    assert message in bare_cluster.install(*arguments, succeeds=False)
    assert bare_cluster.installed() == {}


def test_a_dry_run_prints_the_objects_and_writes_none(bare_cluster):
    printed = load_yaml(bare_cluster.install("--dry-run"))
    assert {"ConfigMap", "Deployment", "ClusterServingRuntime"} <= {obj["kind"] for obj in printed}
    assert bare_cluster.installed() == {}


def test_a_timeout_says_why_the_pods_are_not_ready(bare_cluster):
    kube = bare_cluster.kube
    kube.add_namespace("kserve")
    kube.create(manifests.load("base/manager.yaml")[0])
    refused = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: pods"}
    kube.patch(
        "Deployment", MANAGER, {"status": {"observedGeneration": 9, "conditions": [refused]}}, subresource="status"
    )
    assert "cannot create pods: exceeded quota" in bare_cluster.salver("install", "--timeout=1", succeeds=False)


def test_uninstall_leaves_users_resources_and_what_they_need(bare_cluster):
    kube = bare_cluster.kube
    service = kube.create(IRIS)
    bare_cluster.install("--update-runtimes")
    before = what_models_are_made_from(kube)
    assert "pass --yes" in bare_cluster.salver("uninstall", succeeds=False)
    assert "runs in namespace kserve" in bare_cluster.salver("uninstall", "--yes", "-n", "default", succeeds=False)

    bare_cluster.salver("uninstall", "--yes")

    assert {kind for kind, _, _ in bare_cluster.installed()} == {"ConfigMap"}
    assert what_models_are_made_from(kube) == before
    assert kube.get("InferenceService", "iris", "default") == service
    assert "not installed" in bare_cluster.salver("uninstall")


@pytest.mark.peer
def test_helm_installs_in_one_pass_and_upgrades_without_touching_models(bare_cluster, packaging):
    kube = bare_cluster.kube
    where = [f"--kubeconfig={bare_cluster.kubeconfig}", "--namespace=kserve"]
    packaging.helm("install", "salver", packaging.manifests, *where, "--create-namespace", "--set=image.tag=1")
    before = what_models_are_made_from(kube)

    packaging.helm("upgrade", "salver", packaging.manifests, *where, "--set=image.tag=2")
    assert container(kube)["image"] == "salver/manager:2"
    assert what_models_are_made_from(kube) == before

    packaging.helm("uninstall", "salver", *where)
    assert kube.get("Deployment", MANAGER) is None
    assert what_models_are_made_from(kube) == before
