"""`salver model-server` as a process, with real models, over real sockets."""

import contextlib
import os
import pickle
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

from salver.local.ports import free_port
from tests.harness.waiting import wait_for

ROWS = [[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]
COLUMNS = ["a", "b", "c", "d"]
TENSOR = {"name": "x", "shape": [2, 4], "datatype": "FP32", "data": ROWS}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder of models, and what each predicts for ROWS when its own library is asked."""
    import joblib
    import lightgbm
    import numpy as np
    import onnxruntime.datasets
    import xgboost
    from sklearn.datasets import load_iris
    from sklearn.tree import DecisionTreeClassifier

    folder, iris = tmp_path_factory.mktemp("models"), load_iris()
    for name in ("sklearn", "labels", "xgboost", "lightgbm", "onnx/2", "classifier", "broken", ".staging"):
        (folder / name).mkdir(parents=True)
    joblib.dump(DecisionTreeClassifier().fit(iris.data, iris.target), folder / "sklearn/model.joblib")
    (folder / "sklearn/requirements.txt").write_text("scikit-learn")
    (folder / "sklearn/model-settings.json").write_text("{}")
    labelled = DecisionTreeClassifier().fit(iris.data, iris.target_names[iris.target])
    (folder / "labels/model.pkl").write_bytes(pickle.dumps(labelled))
    trees = xgboost.train({"nthread": 1}, xgboost.DMatrix(iris.data, iris.target, feature_names=COLUMNS), 3)
    (folder / "xgboost/model.bst").write_bytes(trees.save_raw("json"))
    data = lightgbm.Dataset(iris.data, iris.target, feature_name=COLUMNS)
    leaves = lightgbm.train({"verbose": -1, "num_threads": 1}, data, 3)
    leaves.save_model(folder / "lightgbm/model.bst")
    shutil.copy(onnxruntime.datasets.get_example("sigmoid.onnx"), folder / "onnx/2/model.onnx")
    shutil.copy(onnxruntime.datasets.get_example("logreg_iris.onnx"), folder / "classifier/model.onnx")
    (folder / "broken/model.joblib").write_text("not a pickle")
    expected = {
        "sklearn": [0, 2],
        "labels": ["setosa", "virginica"],
        "xgboost": trees.predict(xgboost.DMatrix(np.array(ROWS), feature_names=COLUMNS)).tolist(),
        "lightgbm": leaves.predict(np.array(ROWS), num_threads=1).tolist(),
    }
    return SimpleNamespace(folder=folder, expected=expected)


def command(folder, http_port, grpc_port, *flags):
    ports = [f"--http_port={http_port}", f"--grpc_port={grpc_port}"]
    return [sys.executable, "-m", "salver", "model-server", f"--model_dir={folder}", *ports, *flags]


@contextlib.contextmanager
def running(folder, *flags, **environment):
    http_port, grpc_port = free_port(), free_port()
    process = subprocess.Popen(command(folder, http_port, grpc_port, *flags), env=os.environ | environment)

    def is_ready():
        if process.poll() is not None:
            pytest.fail(f"the server exited with {process.returncode}")
        with contextlib.suppress(httpx.TransportError):
            return http.get("/v2/health/ready").is_success

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=90, trust_env=False) as http:
            wait_for(is_ready, timeout=180)
            yield SimpleNamespace(http=http, http_port=http_port, grpc_port=grpc_port, process=process, folder=folder)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(models):
    with running(models.folder, SALVER_BIND_ADDRESS="127.0.0.1") as server:
        yield server


@pytest.fixture
def rpc(server):
    import grpc
    from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

    with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        yield GRPCInferenceServiceStub(channel)


def predict(server, name, instances=ROWS):
    return server.http.post(f"/v1/models/{name}:predict", json={"instances": instances})


def change(server, name, verb):
    return server.http.post(f"/v2/repository/models/{name}/{verb}", json={})


def index(server, **body):
    return {entry.pop("name"): entry for entry in server.http.post("/v2/repository/index", json=body).json()}


@pytest.mark.parametrize("name", ["sklearn", "labels", "xgboost", "lightgbm"])
def test_every_protocol_gives_the_librarys_own_answer(server, models, rpc, name):
    from kserve import InferInput, InferRequest, InferResponse

    expected = pytest.approx(models.expected[name])
    assert predict(server, name).json() == {"predictions": expected}

    v2 = server.http.post(f"/v2/models/{name}/infer", json={"id": "7", "inputs": [TENSOR]}).json()
    assert (v2["id"], v2["outputs"][0]["data"]) == ("7", expected)

    request = InferRequest(name, [InferInput("x", [2, 4], "FP32", [value for row in ROWS for value in row])])
    values = InferResponse.from_grpc(rpc.ModelInfer(request.to_grpc())).outputs[0].as_numpy().tolist()
    assert [value.decode() if isinstance(value, bytes) else value for value in values] == expected


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_rows_may_name_their_columns_in_any_order(server, models, name):
    records = [dict(reversed(list(zip(COLUMNS, row, strict=True)))) for row in ROWS]
    assert predict(server, name, records).json() == {"predictions": pytest.approx(models.expected[name])}


def test_onnx_over_every_protocol(server, rpc):
    from kserve import InferInput, InferRequest, InferResponse
    from kserve.protocol.grpc.grpc_predict_v2_pb2 import ModelMetadataRequest

    assert predict(server, "onnx", [[[0] * 5] * 4] * 3).json() == {"predictions": [[[0.5] * 5] * 4] * 3}

    tensor = {"name": "x", "shape": [3, 4, 5], "datatype": "FP32"}
    assert server.http.get("/v2/models/onnx").json()["inputs"] == [tensor]
    assert list(rpc.ModelMetadata(ModelMetadataRequest(name="onnx")).inputs[0].shape) == [3, 4, 5]
    v2 = server.http.post("/v2/models/onnx/infer", json={"inputs": [tensor | {"data": [0] * 60}]}).json()
    assert [(output["name"], output["data"]) for output in v2["outputs"]] == [("y", [0.5] * 60)]

    request = InferRequest("onnx", [InferInput("x", [3, 4, 5], "FP32", [0.0] * 60)])
    assert InferResponse.from_grpc(rpc.ModelInfer(request.to_grpc())).outputs[0].as_numpy().sum() == 30


def test_an_onnx_classifier_gives_each_row_its_label_and_probabilities(server):
    rows = predict(server, "classifier", [[5.1, 3.5], [6.7, 3.0], [5.0, 2.0]]).json()["predictions"]
    assert len(rows) == 3
    for row in rows:
        assert sum(row["probabilities"]) == pytest.approx(1, abs=1e-5)
        assert row["probabilities"][row["label"]] == max(row["probabilities"])


BAD_REQUESTS = {
    "too few features": ("sklearn", b'{"instances": [[1, 2]]}', "expecting 4 features"),
    "too few for LightGBM": ("lightgbm", b'{"instances": [[1, 2]]}', "expecting 4 features"),
    "the wrong rank": ("onnx", b'{"instances": [[1, 2]]}', "has the shape [1, 2], not [3, 4, 5]"),
    "no instances": ("xgboost", b'{"rows": []}', 'non-empty list under "instances"'),
    "not an object": ("sklearn", b"[1]", "must be a JSON object"),
    "not JSON": ("sklearn", b"{", "Unrecognized request format"),
}


@pytest.mark.parametrize(("name", "body", "cause"), BAD_REQUESTS.values(), ids=list(BAD_REQUESTS))
def test_bad_input_is_the_callers_error(server, name, body, cause):
    response = server.http.post(f"/v1/models/{name}:predict", content=body)
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_json_that_curl_labels_as_a_form_is_read(server):
    headers = {"content-type": "application/x-www-form-urlencoded"}
    response = server.http.post("/v1/models/sklearn:predict", content=f'{{"instances": {ROWS}}}', headers=headers)
    assert response.json() == {"predictions": [0, 2]}


def test_the_bind_address_confines_every_port(server):
    sockets = psutil.Process(server.process.pid).connections()
    listening = {(s.laddr.ip.removeprefix("::ffff:"), s.laddr.port) for s in sockets if s.status == "LISTEN"}
    assert listening == {("127.0.0.1", server.http_port), ("127.0.0.1", server.grpc_port)}


def test_the_index_says_why_a_model_is_unavailable(server):
    assert index(server)["sklearn"] == {"state": "READY", "reason": ""}
    assert index(server)["broken"]["state"] == "UNAVAILABLE"
    assert "cannot read model.joblib" in index(server)["broken"]["reason"]
    assert "broken" not in index(server, ready=True)
    assert ".staging" not in index(server)


def test_a_model_comes_changes_and_goes(server):
    folder = server.folder / "changing"
    shutil.copytree(server.folder / "sklearn", folder)
    assert predict(server, "changing").status_code == 404
    assert change(server, "changing", "load").status_code == 200

    (folder / "model.joblib").write_text("half a download")
    refusal = change(server, "changing", "load")
    assert refusal.status_code == 400
    assert index(server)["changing"] == {"state": "READY", "reason": refusal.json()["error"]}
    assert predict(server, "changing").json() == {"predictions": [0, 2]}

    shutil.copy(server.folder / "labels/model.pkl", folder / "model.joblib")
    assert change(server, "changing", "load").status_code == 200
    assert predict(server, "changing").json() == {"predictions": ["setosa", "virginica"]}

    assert [change(server, "changing", "unload").status_code for _ in range(2)] == [200, 404]
    assert predict(server, "changing").status_code == 404
    assert "changing" not in server.http.get("/metrics").text


def test_models_load_over_grpc_but_only_from_the_folder(server, rpc):
    import grpc
    from kserve.protocol.grpc.grpc_predict_v2_pb2 import RepositoryModelLoadRequest, RepositoryModelUnloadRequest

    shutil.copytree(server.folder / "sklearn", server.folder / "by-grpc")
    assert rpc.RepositoryModelLoad(RepositoryModelLoadRequest(model_name="by-grpc")).isLoaded
    assert rpc.RepositoryModelUnload(RepositoryModelUnloadRequest(model_name="by-grpc")).isUnloaded
    with pytest.raises(grpc.RpcError, match="is not the name of a model's folder"):
        rpc.RepositoryModelLoad(RepositoryModelLoadRequest(model_name=str(server.folder / "sklearn")))


class SlowToLoad:
    """Unpickling it waits until someone writes to a pipe."""

    def __init__(self, pipe):
        self.pipe = pipe

    def __reduce__(self):
        return Path.read_bytes, (self.pipe,)


def test_a_slow_load_stalls_no_request(server, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (server.folder / "slow").mkdir()
    (server.folder / "slow/model.pkl").write_bytes(pickle.dumps(SlowToLoad(pipe)))

    with ThreadPoolExecutor() as threads:
        load = threads.submit(change, server, "slow", "load")
        with pipe.open("wb"):
            assert index(server)["slow"]["state"] == "LOADING"
            assert predict(server, "sklearn").json() == {"predictions": [0, 2]}
        assert "it holds a bytes, which has no predict method" in load.result().json()["error"]


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz"])
def test_a_model_from_another_library_version_names_both(server, monkeypatch, compress):
    import joblib
    import sklearn.base
    from sklearn.tree import DecisionTreeClassifier

    old = DecisionTreeClassifier()
    monkeypatch.setattr(sklearn.base, "__version__", "0.23.2")
    monkeypatch.setattr(sklearn.base, "Removed", type("Removed", (), {"__module__": "sklearn.base"}), raising=False)
    old.part = sklearn.base.Removed()
    (server.folder / f"old-{compress}").mkdir()
    joblib.dump(old, server.folder / f"old-{compress}/model.joblib", compress=compress)

    error = change(server, f"old-{compress}", "load").json()["error"]
    assert "Removed" in error
    assert f"It was saved by scikit-learn 0.23.2, and this server has {sklearn.__version__}" in error


def test_one_model_takes_the_stock_arguments_and_stops_cleanly(models):
    flags = ["--model_name=iris", "--framework=SKLearn", "--nthread=1", "--bind_address=127.0.0.1", "--unheard-of=1"]
    with running(models.folder / "sklearn", *flags, PREDICT_PROBA="True") as server:
        assert predict(server, "iris").json() == {"predictions": [[1, 0, 0], [0, 0, 1]]}
        server.process.send_signal(2)
        assert server.process.wait(90) == 0


def test_it_starts_with_no_models(tmp_path):
    with running(tmp_path, "--bind_address=127.0.0.1", "--enable_grpc=false") as server:
        assert index(server) == {}
        assert "does not exist" in change(server, "iris", "load").json()["error"]
        assert index(server) == {}


def last_words(tmp_path, folder, grpc_port):
    result = subprocess.run(
        command(folder, free_port(), grpc_port, "--bind_address=127.0.0.1"),
        env=os.environ | {"SALVER_TERMINATION_LOG": str(tmp_path / ".message")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == (tmp_path / ".message").read_text()
    return result.stderr.splitlines()[-1]


def test_a_folder_without_a_model_stops_it_with_the_cause(tmp_path):
    (tmp_path / "weights.pt").touch()
    assert f"{tmp_path} holds only weights.pt. A model is a file" in last_words(tmp_path, tmp_path, free_port())


def test_a_busy_port_stops_it_with_the_cause(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert last_words(tmp_path, tmp_path, port).startswith(f"Cannot listen on 127.0.0.1:{port}")
