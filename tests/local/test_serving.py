"""From YAML to a prediction, on the shared local cluster."""

import contextlib
import functools
import json
import pickle
import shutil
import subprocess

import psutil
import pytest

from tests.harness.kube import load_yaml
from tests.harness.load import Load
from tests.harness.local_cluster import EXAMPLES, MODELS
from tests.harness.tiny_models import save_tiny_model, tiny_runtime
from tests.harness.waiting import wait_for

FLOWERS = {"instances": [[6.8, 2.8, 4.8, 1.4], [5.1, 3.5, 1.4, 0.2]]}
V2_FLOWER = '{"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [5.1, 3.5, 1.4, 0.2]}]}'


def service(uri=f"file://{MODELS}/iris", model_format="sklearn", name="iris", **model):
    predictor = {"model": {"modelFormat": {"name": model_format}, "storageUri": uri, **model}}
    header = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    return {**header, "metadata": {"name": name}, "spec": {"predictor": predictor}}


def test_the_first_example_answers_as_printed(local_cluster, kube, namespace, tmp_path):
    def salver(*arguments, **options):
        return local_cluster.salver(*arguments[:2], "-n", namespace, *arguments[2:], **options)

    lines = salver("up", EXAMPLES / "iris.yaml", cwd=tmp_path, check=True).stdout.splitlines()

    url = f"http://localhost:{local_cluster.home.settings().gateway_port}/serving/{namespace}/iris"
    assert (lines[0], lines[-1]) == (
        f"InferenceService iris in {namespace} is Ready at {url}",
        f"export KUBECONFIG={local_cluster.kubeconfig}",
    )
    if shutil.which("curl"):
        assert subprocess.run(lines[2], shell=True, capture_output=True, text=True).stdout == '{"predictions":[1,0]}'
    (pod,) = kube.list("Pod")
    assert [container["name"] for container in pod["spec"]["initContainers"]] == ["storage-initializer"]

    assert salver("predict", "iris").stdout == '{"predictions":[1,0]}\n'
    assert '"data":[0]' in salver("predict", "isvc/iris", "-d", "-", stdin=V2_FLOWER).stdout
    refused = salver("predict", "iris", "-d", "{}", "--path", "/v1/models/other:predict")
    assert (refused.exit_code, "answered 404" in refused.stderr) == (1, True)
    assert "It has: iris." in salver("predict", "irsi").stderr
    assert f"[{pod['metadata']['name']}/storage-initializer] " in salver("logs", "iris").stdout
    assert url in local_cluster.salver("status").stdout
    assert url in salver("why", "iris").stdout


def test_saving_a_model_again_rolls_over_with_no_failed_request(local_cluster, namespace, tmp_path):
    model = service(save_tiny_model(tmp_path, "7"))
    local_cluster.up([tiny_runtime("sklearn"), model], namespace)

    with Load(local_cluster, "iris", namespace) as load:
        wait_for(lambda: load.answers)
        save_tiny_model(tmp_path, "8")
        local_cluster.up([model], namespace)
        wait_for(lambda: len(local_cluster.kube.list("Pod", namespace)) == 1, what="the old pod to go")
        load.next(1)

    assert set(load.answers) == {"7", "8"}


def test_kubectl_creates_waits_and_deletes_and_children_are_restored(local_cluster, kube, namespace):
    kubectl = functools.partial(local_cluster.kubectl, "-n", namespace)
    ports = [{"name": "http", "containerPort": 8080}, {"name": "grpc", "containerPort": 8081}]
    iris = service(protocolVersion="v2", ports=ports)
    iris["spec"]["predictor"]["terminationGracePeriodSeconds"] = 1  # The server would wait for late requests.
    kubectl("apply", "-f", "-", stdin=json.dumps(iris))
    kubectl("wait", "--for=condition=Ready", "isvc/iris", "--timeout=240s")
    assert "Successfully copied" in kubectl("logs", "deployment/iris-predictor", "-c", "storage-initializer")

    before = {kind: kube.get(kind, name) for kind, name in (("Service", "iris-predictor"), ("VirtualService", "iris"))}
    kubectl("delete", "service/iris-predictor")
    kubectl("patch", "virtualservice/iris", "--type=merge", "-p", '{"spec": {"hosts": ["elsewhere.test"]}}')
    wait_for(
        lambda: (kube.get("Service", "iris-predictor") or {})["spec"]["ports"] == before["Service"]["spec"]["ports"]
    )
    wait_for(lambda: kube.get("VirtualService", "iris")["spec"] == before["VirtualService"]["spec"])
    with local_cluster.client("iris", namespace) as client:
        wait_for(lambda: client.post("/v1/models/iris:predict", json=FLOWERS).text == '{"predictions":[1,0]}')
    assert grpc_says_ready(local_cluster, f"iris-{namespace}.localhost", "iris")

    kubectl("delete", "isvc/iris")
    wait_for(lambda: not any(kube.list(kind) for kind in ("Deployment", "Pod", "Service", "VirtualService")))


def grpc_says_ready(cluster, authority, model):
    """Without stubs: the kserve SDK's and Triton's cannot be in one process, and other tests import them."""
    import grpc

    options = [("grpc.default_authority", authority), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(cluster.gateway_url.removeprefix("http://"), options) as channel:
        model_ready = channel.unary_unary("/inference.GRPCInferenceService/ModelReady")

        def ask():
            with contextlib.suppress(grpc.RpcError):
                return [model_ready(bytes([0x0A, len(model)]) + model.encode(), timeout=60)]
            return None

        return wait_for(ask, what="the gRPC port to open") == [b"\x08\x01"]


def test_an_mlflow_model_answers_on_mlservers_ports(local_cluster, kube, namespace, tmp_path):
    import joblib

    (tmp_path / "model.pkl").write_bytes(pickle.dumps(joblib.load(MODELS / "iris" / "model.joblib")))
    flavor = {"pickled_model": "model.pkl", "serialization_format": "pickle"}
    (tmp_path / "MLmodel").write_text(json.dumps({"flavors": {"sklearn": flavor}}))
    ports = [{"name": "http", "containerPort": 8080}, {"name": "grpc", "containerPort": 9000}]

    local_cluster.up([service(f"file://{tmp_path}", "mlflow", protocolVersion="v2", ports=ports)], namespace)

    assert kube.get("InferenceService", "iris")["status"]["clusterServingRuntimeName"] == "kserve-mlserver"
    assert '"data":[0]' in local_cluster.salver("predict", "iris", "-n", namespace, "-d", V2_FLOWER).stdout
    assert grpc_says_ready(local_cluster, f"iris-{namespace}.localhost", "iris")


def test_the_kserve_sdk_creates_waits_and_deletes(local_cluster, kube, namespace, tmp_path):
    kserve = pytest.importorskip("kserve", reason="the kserve SDK needs Python 3.12 or older")

    kube.create(tiny_runtime("xgboost"))
    uri = save_tiny_model(tmp_path, '{"predictions": [1, 0]}')
    # The SDK's own examples use the block that `model` replaced.
    predictor = kserve.V1beta1PredictorSpec(xgboost=kserve.V1beta1XGBoostSpec(storage_uri=uri))
    client = kserve.KServeClient(config_file=str(local_cluster.kubeconfig))

    iris = kserve.V1beta1InferenceService(
        api_version=kserve.constants.KSERVE_V1BETA1,
        kind=kserve.constants.KSERVE_KIND_INFERENCESERVICE,
        metadata={"name": "iris"},
        spec=kserve.V1beta1InferenceServiceSpec(predictor=predictor),
    )

    class Body(dict):
        """The SDK reads `api_version`, and hands the object to `kubernetes` 37, which takes only a dict."""

        api_version = iris.api_version

    client.create(Body(kserve.ApiClient().sanitize_for_serialization(iris)), namespace)
    client.wait_isvc_ready("iris", namespace, timeout_seconds=240, polling_interval=1)

    local_cluster.wait_routed()
    with local_cluster.client("iris", namespace) as http:
        assert http.post("/v1/models/iris:predict", json=FLOWERS).json() == {"predictions": [1, 0]}
    client.delete("iris", namespace)
    wait_for(lambda: not kube.list("Pod"))


FAILURES = {
    "a wrong storageUri": (service("file:///no/such/model"), ["/no/such/model does not exist"]),
    "no runtime": (service(protocolVersion="grpc-v1"), ["kserve-sklearnserver", "kserve-mlserver", "grpc-v1"]),
    "an image with no stand-in": (service(model_format="pmml"), ['no stand-in for "kserve/pmmlserver']),
}


@pytest.mark.parametrize(("broken", "phrases"), FAILURES.values(), ids=list(FAILURES))
def test_up_fails_with_the_cause(local_cluster, kube, namespace, broken, phrases):
    result = local_cluster.up([broken], namespace, check=False)

    ready = kube.condition("InferenceService", "iris")
    assert (result.exit_code, ready["status"]) == (1, "False")
    for phrase in phrases:
        assert phrase in ready["message"]
        assert phrase in result.stderr.partition("Error:")[2]


def test_a_folder_of_other_models_is_not_ready_and_why_names_them(local_cluster, namespace, tmp_path):
    for name in ("churn", "fraud"):
        shutil.copytree(MODELS / "iris", tmp_path / name)

    assert local_cluster.up([service(f"file://{tmp_path}")], namespace, check=False).exit_code == 1

    explanation = local_cluster.salver("why", "iris", "-n", namespace).stdout
    assert [name for name in ("churn", "fraud") if name not in explanation] == []


REFUSALS = {
    "a misspelt field": ("storageUri:", "storageUrl:", ["iris.yaml:16:7: ", "storageUri"]),
    "a broken rule": ("  predictor:", "  predictor:\n    minReplicas: -1", ["iris.yaml:12:5: ", "minReplicas"]),
    "an unknown version": ("v1beta1", "v1", ["iris.yaml:4:1: ", "v1beta1"]),
}


@pytest.mark.parametrize(("old", "new", "phrases"), REFUSALS.values(), ids=list(REFUSALS))
def test_up_names_the_line_of_what_was_refused(local_cluster, kube, namespace, tmp_path, old, new, phrases):
    text = (EXAMPLES / "iris.yaml").read_text().replace(old, new).replace("./models", str(MODELS))
    (tmp_path / "iris.yaml").write_text(text)

    result = local_cluster.salver("up", "-n", namespace, "iris.yaml", cwd=tmp_path)

    assert (result.exit_code, kube.list("InferenceService")) == (1, [])
    for phrase in phrases:
        assert phrase in result.stderr


def test_a_transformer_answers_in_front_of_a_model_from_s3(local_cluster, namespace, s3_server):
    s3_server.put(f"{namespace}/answer", b'{"predictions": [1]}')
    s3 = (EXAMPLES / "s3.yaml").read_text()
    for placeholder, value in {
        "127.0.0.1:8333": s3_server.endpoint,
        "your-access-key": s3_server.access_key,
        "your-secret-key": s3_server.secret_key,
        "s3://models/iris": f"s3://{s3_server.bucket}/{namespace}",
    }.items():
        s3 = s3.replace(placeholder, value)
    *credentials, from_s3 = load_yaml(s3)
    code, flowers = load_yaml((EXAMPLES / "transformer.yaml").read_text())
    flowers["spec"]["predictor"] = from_s3["spec"]["predictor"]

    local_cluster.up([*credentials, tiny_runtime("sklearn"), code, flowers], namespace)

    assert local_cluster.salver("predict", "species", "-n", namespace).stdout == '{"predictions":["versicolor"]}\n'
    with local_cluster.mesh_client("species-predictor", namespace) as predictor:
        assert list(map(json.loads, predictor.get("/").json())) == [{"instances": [[6.8, 2.8, 4.8, 1.4]]}]
    assert s3_server.secret_key not in local_cluster.salver("logs", "species", "-n", namespace, check=True).stdout
    (pod,) = local_cluster.kube.list("Pod", namespace, {"component": "transformer"})
    listening = {each.laddr.ip for each in psutil.Process(local_cluster.container_pid(pod)).connections()}
    assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
