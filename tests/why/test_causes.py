"""`salver why` on services that really fail, side by side on the local cluster."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from salver.commands.why import command
from tests.harness.graphs import graph, node
from tests.harness.local_cluster import MODELS
from tests.harness.viewers import SERVING, WORKLOADS, viewer
from tests.harness.waiting import wait_for

NAMESPACE = "why"
IRIS = f"file://{MODELS}/iris"
HOG = "import time; ballast = b'x' * (200 << 20); time.sleep(600)"


def service(name, predictor, **metadata):
    head = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    return head | {"metadata": {"name": name, **metadata}, "spec": {"predictor": predictor}}


def model(uri=IRIS, format_name="sklearn", **fields):
    return {"model": {"modelFormat": {"name": format_name}, "storageUri": uri, **fields}}


def custom(*code, **fields):
    run = {"command": ["python", *(code or ("-um", "http.server", "--bind=127.0.0.1", "8080"))]}
    return {"containers": [{"name": "kserve-container", "image": "python", **run, **fields}]}


@pytest.fixture(scope="module")
def cluster(local_cluster, tmp_path_factory):
    corrupt = tmp_path_factory.mktemp("corrupt")
    (corrupt / "model.joblib").write_text("not a pickle")
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub-token", "key": "token"}}}
    queued = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}  # As Kueue's webhook leaves a pod.
    kube = local_cluster.kube.within(NAMESPACE)
    kube.apply_all(
        [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "s3"},
                "secrets": [{"name": "s3-keys"}],
            },
            service("healthy", custom()),
            service("no-runtime", model(format_name="sklaern")),
            service("missing-secret", custom(env=[token])),
            service("missing-credentials", model() | {"serviceAccountName": "s3"}),
            service("wrong-uri", model(f"{IRIS}-typo")),
            service("corrupt", model(f"file://{corrupt}")),
            service(
                "hungry", custom("-c", HOG, resources={"limits": {"memory": "64Mi"}, "requests": {"memory": "64Mi"}})
            ),
            service("unknown-image", {"containers": [{"name": "kserve-container", "image": "example.org/nothing:1"}]}),
            service("unschedulable", custom(resources={"limits": {"cpu": "9999"}, "requests": {"cpu": "9999"}})),
            service("queued", custom() | queued, labels={"kueue.x-k8s.io/queue-name": "gpus"}),
            service("missing-crd", model(), annotations={"serving.kserve.io/deploymentMode": "Knative"}),
            graph(node("Sequence", {"serviceName": "healthy"}, {"serviceName": "unknown-image"}), name="stuck-graph"),
        ]
    )
    yield local_cluster
    for kind in ("InferenceGraph", "InferenceService"):
        kube.request("DELETE", kube.path(kind))


@pytest.fixture(scope="module")
def kubeconfig_of(cluster, tmp_path_factory):
    """For a new user who may read those resources in the one namespace."""

    def make(name, resources):
        kube = cluster.kube.within(NAMESPACE)
        path = kube.path("ServiceAccount", viewer(kube, name, resources), subresource="token")
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": kube.request("POST", path, {"spec": {}})["status"]["token"]}
        file = tmp_path_factory.mktemp(name) / "kubeconfig"
        file.write_text(json.dumps(config))
        return file

    return make


@pytest.fixture(scope="module")
def tenant(kubeconfig_of):
    return kubeconfig_of("tenant", SERVING + WORKLOADS)


def why(kubeconfig, *arguments):
    return CliRunner().invoke(
        command, [f"--kubeconfig={kubeconfig}", "-n", NAMESPACE, *arguments], catch_exceptions=False
    )


def explained(kubeconfig, name, link, *words):
    """The answer, once its cause is that link and has those words."""

    def names_the_cause():
        result = why(kubeconfig, name, "-o", "json")
        chain = json.loads(result.stdout)
        assert (result.exit_code, (chain["cause"] or {})["name"]) == (1, link), chain
        assert [each for each in words if each not in json.dumps(chain["cause"])] == [], chain["cause"]
        return chain

    return wait_for(names_the_cause, 240, pause=0.5)


CAUSES = {
    "no-runtime": ("runtime", "No runtime can serve the format 'sklaern'", "sklearn", "Correct modelFormat"),
    "missing-secret": ("secrets", "Secret hub-token does not exist", "Create Secret hub-token in namespace why"),
    "missing-credentials": ("workload", "Secret s3-keys does not exist", "Create Secret s3-keys in namespace why"),
    "wrong-uri": ("download", "iris-typo cannot be downloaded", "Log of storage-initializer", "Correct storageUri"),
    "corrupt": ("load", "model.joblib", "Log of kserve-container", "The model file is damaged"),
    "hungry": ("load", "ran out of memory, at its limit of 64Mi", "Raise resources.limits.memory"),
    "unknown-image": ("image", "Image example.org/nothing:1 cannot be pulled"),
    "unschedulable": ("scheduling", "Insufficient cpu", "Lower resources.requests"),
    "queued": ("quota", "Queued in gpus"),
    "missing-crd": ("workload", "needs a CRD", "services.serving.knative.dev"),
    "stuck-graph": ("image", "Image example.org/nothing:1 cannot be pulled"),
}


@pytest.mark.parametrize(("name", "cause"), CAUSES.items(), ids=list(CAUSES))
def test_a_tenant_is_told_the_true_cause(cluster, tenant, name, cause):
    assert explained(tenant, name, *cause)["ready"] is False
    if cause[0] in ("download", "load"):
        cluster.kube.delete("InferenceService", name, NAMESPACE)  # Each restart takes the processor from other tests.


def test_a_graph_is_explained_through_its_step(tenant):
    explained(tenant, "stuck-graph", "image")

    lines = [" ".join(line.split()) for line in why(tenant, "ig/stuck-graph").stdout.splitlines()]

    assert lines[0] == "InferenceGraph why/stuck-graph is not Ready"
    assert "✗ steps InferenceService unknown-image is not Ready." in lines
    assert "Cause: Image example.org/nothing:1 cannot be pulled." in lines


def test_every_link_of_a_ready_service_holds(tenant):
    wait_for(lambda: why(tenant, "healthy").exit_code == 0)

    chain = json.loads(why(tenant, "healthy", "-o", "json").stdout)

    assert ({link["state"] for link in chain["links"]}, chain["unseen"]) == ({"ok"}, [])


@pytest.mark.disruptive
def test_logs_ends_quietly_when_its_reader_has_gone(local_cluster):
    reader, writer = os.pipe()
    os.close(reader)
    with local_cluster.namespace("logs") as kube, os.fdopen(writer) as pipe:
        kube.apply_all([service("talker", custom())])
        command = [sys.executable, "-m", "salver", "logs", "talker", "-n", kube.namespace, "--follow"]
        environment = os.environ | local_cluster.env
        result = subprocess.run(command, env=environment, stdout=pipe, stderr=subprocess.PIPE, timeout=120)

    assert result.stderr == b""


def test_a_user_who_may_not_read_pods_gets_the_managers_word(kubeconfig_of):
    kubeconfig = kubeconfig_of("narrow", ["inferenceservices"])

    explained(kubeconfig, "unknown-image", "status", "example.org/nothing:1")

    assert "Could not read: deployments, pods." in why(kubeconfig, "unknown-image").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["helthy"], "no service, model or graph named helthy"), (["healthy", "-n", "default"], "forbidden")],
)
def test_not_knowing_has_its_own_exit_status(tenant, arguments, words):
    result = why(tenant, *arguments)

    assert result.exit_code == 2
    assert words in result.stderr
