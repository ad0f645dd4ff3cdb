"""Routes, encodings and metadata, with the clients that people use."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest

from tests.harness.model_server import triton_module

ROWS = [[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]
SPECIES = ["setosa", "virginica"]
COLUMNS = ["sepal length", "sepal width", "petal length", "petal width"]
TENSOR = {"name": "x", "shape": [2, 4], "datatype": "FP64", "data": ROWS}


@pytest.fixture(scope="module")
def classifier():
    import pandas as pd
    from sklearn.datasets import load_iris
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    iris = load_iris()
    return LinearDiscriminantAnalysis().fit(pd.DataFrame(iris.data, columns=COLUMNS), iris.target_names[iris.target])


@pytest.fixture(scope="module")
def iris(model_server, classifier):
    return model_server.add_pickle(classifier)


def onnx_example(server, file):
    import onnxruntime.datasets

    return server.add(lambda folder: shutil.copy(onnxruntime.datasets.get_example(file), folder))


def test_each_route_has_the_answer_of_kserves_servers(model_server, iris):
    answers = {
        "/": {"status": "alive"},
        "/v2/health/live": {"live": True},
        "/v2/health/ready/": {"ready": True},
        f"/v1/models/{iris}": {"name": iris, "ready": True},
        f"/v2/models/{iris}/ready?x=1": {"name": iris, "ready": True},
    }
    assert {path: model_server.http.get(path).json() for path in answers} == answers
    assert all(iris in model_server.http.get(f"/{version}/models").json()["models"] for version in ("v1", "v2"))
    assert "/v2/models/{model_name}/infer" in model_server.http.get("/openapi.json").json()["paths"]
    assert model_server.infer(iris, TENSOR, id="7").json() == {
        "model_name": iris,
        "model_version": None,
        "id": "7",
        "parameters": None,
        "outputs": [{"name": "output-0", "shape": [2], "datatype": "BYTES", "parameters": None, "data": SPECIES}],
    }
    statuses = {
        ("GET", "/v2/models/none"): 404,
        ("GET", "/docs"): 404,
        ("GET", f"/v2/models/{iris}/infer"): 405,
        ("POST", f"/v1/models/{iris}:explain"): 501,
        ("POST", f"/v2/models/{iris}/versions/1/infer"): 501,
    }
    assert {each: model_server.http.request(*each).status_code for each in statuses} == statuses


def test_metadata_has_the_columns_outputs_and_classes(model_server, iris):
    classes = {"parameters": {"classes": ["setosa", "versicolor", "virginica"]}}
    metadata = model_server.triton_http.get_model_metadata(iris)
    assert metadata["inputs"] == [{"name": name, "datatype": "FP64", "shape": [-1]} for name in COLUMNS]
    assert metadata["outputs"] == [
        {"name": "output-0", "datatype": "BYTES", "shape": [-1], **classes},
        {"name": "predict", "datatype": "BYTES", "shape": [-1], **classes},
        {"name": "predict_proba", "datatype": "FP64", "shape": [-1, 3], **classes},
        {"name": "decision_function", "datatype": "FP64", "shape": [-1, 3], **classes},
        {"name": "transform", "datatype": "FP64", "shape": [-1, 2]},
    ]
    over_grpc = model_server.triton_grpc.get_model_metadata(iris)
    assert [(each.name, list(each.shape)) for each in over_grpc.outputs] == [
        (each["name"], each["shape"]) for each in metadata["outputs"]
    ]


@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_several_outputs_at_once(model_server, iris, classifier):
    rows = model_server.predict(iris, ROWS, outputs=["predict", {"name": "transform"}]).json()["predictions"]
    assert [row["predict"] for row in rows] == SPECIES
    np.testing.assert_allclose([row["transform"] for row in rows], classifier.transform(ROWS))

    wanted = [{"name": "predict", "parameters": {"binary_data": False}}, {"name": "predict_proba"}]
    response = model_server.infer(iris, TENSOR, outputs=wanted, parameters={"binary_data_output": True})
    length = int(response.headers["inference-header-content-length"])
    assert json.loads(response.content[:length])["outputs"][0]["data"] == SPECIES
    np.testing.assert_allclose(np.frombuffer(response.content[length:]), classifier.predict_proba(ROWS).ravel())


def test_an_unknown_output_or_model_is_an_error_on_every_protocol(model_server, iris):
    triton = triton_module("grpc")
    cause = "no output 'odds', only 'output-0', 'predict'"
    for response in (
        model_server.predict(iris, ROWS, outputs=["odds"]),
        model_server.infer(iris, TENSOR, outputs=[{"name": "odds"}]),
    ):
        assert (response.status_code, cause in response.json()["error"]) == (400, True)
    tensor = triton.InferInput("x", [2, 4], "FP64").set_data_from_numpy(np.array(ROWS))
    with pytest.raises(triton.InferenceServerException, match=f"INVALID_ARGUMENT.*{cause}"):
        model_server.triton_grpc.infer(iris, [tensor], outputs=[triton.InferRequestedOutput("odds")])
    with pytest.raises(triton.InferenceServerException, match="NOT_FOUND"):
        model_server.triton_grpc.infer("none", [tensor])


async def test_the_kserve_sdks_clients(model_server, iris):
    kserve = pytest.importorskip("kserve", reason="the kserve SDK needs Python 3.12 or older")

    def request(binary):
        inputs = [kserve.InferInput(name, [2], "FP64") for name in COLUMNS]
        for tensor, column in zip(inputs, np.array(ROWS).T, strict=True):
            tensor.set_data_from_numpy(column, binary_data=binary)
        return kserve.InferRequest(iris, inputs[::-1], request_id="7", parameters={"binary_data_output": binary})

    def labels(response):
        return response.id, [each.decode() if type(each) is bytes else each for each in response.outputs[0].as_numpy()]

    url = f"http://127.0.0.1:{model_server.http_port}"
    v1, v2 = (kserve.InferenceRESTClient(kserve.RESTConfig(protocol=version)) for version in ("v1", "v2"))
    assert await v1.infer(url, {"instances": ROWS}, iris) == {"predictions": SPECIES}
    assert [await v2.is_server_ready(url), await v2.is_model_ready(url, iris)] == [True, True]
    for binary in (False, True):
        assert labels(await v2.infer(url, request(binary), iris)) == ("7", SPECIES)
    for port in (model_server.grpc_port, model_server.http_port):
        async with kserve.InferenceGRPCClient(f"127.0.0.1:{port}", channel_args=[("grpc.enable_http_proxy", 0)]) as rpc:
            assert [await rpc.is_server_live(), await rpc.is_server_ready(), await rpc.is_model_ready(iris)] == [
                True
            ] * 3
            for binary in (False, True):
                assert labels(await rpc.infer(request(binary))) == ("7", SPECIES)
    await v1.close()
    await v2.close()


def test_the_sdks_grpc_stub_loads_and_unloads(model_server, classifier):
    pytest.importorskip("kserve", reason="the kserve SDK needs Python 3.12 or older")
    import grpc
    from kserve.protocol.grpc import grpc_predict_v2_pb2 as messages
    from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import GRPCInferenceServiceStub

    name = model_server.add_pickle(classifier)
    with grpc.insecure_channel(f"127.0.0.1:{model_server.grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        stub = GRPCInferenceServiceStub(channel)
        assert stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name=name)).isUnloaded
        assert stub.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name=name)).isLoaded
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


WRITINGS = {
    "labelled as a form, as by curl": (str.encode, {"content-type": "application/x-www-form-urlencoded"}),
    "a byte order mark": (lambda text: text.encode("utf-8-sig"), {}),
    "UTF-16": (lambda text: text.encode("utf-16"), {}),
    "indented, with CRLF": (lambda text: json.dumps(json.loads(text), indent=2).replace("\n", "\r\n").encode(), {}),
    "labelled as UTF-8 in the wrong header": (str.encode, {"content-encoding": "UTF-8"}),
    "gzip": (lambda text: gzip.compress(text.encode()), {"content-encoding": "gzip"}),
}


@pytest.mark.parametrize(("write", "headers"), WRITINGS.values(), ids=list(WRITINGS))
def test_json_as_people_write_it(model_server, iris, write, headers):
    v1 = json.dumps({"inputs": None, "instances": ROWS, "outputs": None})
    v2 = json.dumps({"parameters": None, "inputs": [TENSOR | {"shape": [-1, 4], "datatype": "fp64"}], "id": None})
    post = model_server.http.post
    assert post(f"/v1/models/{iris}:predict", content=write(v1), headers=headers).json() == {"predictions": SPECIES}
    assert post(f"/v2/models/{iris}/infer", content=write(v2), headers=headers).json()["outputs"][0]["data"] == SPECIES


def test_a_cloud_event_is_answered_with_one(model_server, iris):
    path, event = f"/v1/models/{iris}:predict", {"specversion": "1.0", "id": "1", "source": "s", "type": "t"}
    headers = {f"ce-{name}": value for name, value in event.items()}
    binary = model_server.http.post(path, json={"instances": ROWS}, headers=headers)
    assert (binary.json(), binary.headers["ce-source"]) == ({"predictions": SPECIES}, f"io.kserve.inference.{iris}")
    assert "ce-id" in model_server.http.post(f"/v2/models/{iris}/infer", content=v2(), headers=headers).headers

    body, headers = event | {"data": {"instances": ROWS}}, {"content-type": "application/cloudevents+json"}
    answer = model_server.http.post(path, json=body, headers=headers).json()
    assert (answer["type"], answer["data"]) == ("io.kserve.inference.response", {"predictions": SPECIES})


def v2(**changes):
    return json.dumps({"inputs": [TENSOR | changes]}).encode()


BAD_REQUESTS = {
    "not JSON": ("v1", b"{", "Unrecognized request format"),
    "nested without end": ("v1", b"[" * 100_000, "nests too deeply"),
    "not an object": ("v1", b"[1]", "must be a JSON object"),
    "no instances": ("v1", b'{"rows": []}', 'non-empty list under "instances"'),
    "one flat row": ("v1", b'{"instances": [1, 2, 3, 4]}', "row 0 is 1, not a list"),
    "a short row": ("v1", b'{"instances": [[1, 2, 3, 4], [1]]}', "row 1 has 1 values"),
    "a list among records": ("v1", b'{"instances": [{"a": 1}, [1]]}', "instance 1 is a list"),
    "a word for a number": ("v1", b'{"instances": [[1, "x", 3, 4]]}', "column 'sepal width', row 0, holds 'x'"),
    "a null for a model that takes none": ("v1", b'{"instances": [[1, 2, NaN, 4]]}', "'petal length', row 0, has no"),
    "a lone surrogate": ("v1", b'{"instances": [[1, "\\ud800", 3, 4]]}', "holds '\\ud800'"),
    "a tensor without a shape": ("v2", b'{"inputs": [{"name": "x"}]}', "`shape` - at `$.inputs[0]`"),
    "no inputs": ("v2", b'{"inputs": []}', "it has no inputs"),
    "no data": ("v2", v2(data=None), "has no data"),
    "too little data": ("v2", v2(data=[1, 2]), "2 values, which do not fill the shape [2, 4]"),
    "a vast shape": ("v2", v2(shape=[10**18, 10**18], data=[1]), "do not fill the shape"),
    "ragged data": ("v2", v2(data=[[1] * 5, [1] * 3]), "lists differ in length"),
    "data nested against its shape": ("v2", v2(data=[[1, 2]] * 4), "nested as [4, 2], and its shape is [2, 4]"),
    "the shape turned round": ("v2", v2(shape=[4, 2], data=[1] * 8), "shape is [4, 2], not [rows, 4]"),
    "a fraction in integers": ("v2", v2(datatype="INT32"), "holds 5.1, which is not a whole number"),
    "an unknown datatype": ("v2", v2(datatype="FLOAT"), "'FLOAT' is none of 'BOOL'"),
}


@pytest.mark.parametrize(("version", "body", "cause"), BAD_REQUESTS.values(), ids=list(BAD_REQUESTS))
def test_bad_input_is_the_callers_error(model_server, iris, version, body, cause):
    path = f"/v1/models/{iris}:predict" if version == "v1" else f"/v2/models/{iris}/infer"
    response = model_server.http.post(path, content=body)
    assert response.status_code == 400
    assert cause in response.json()["error"]


BAD_BYTES = {
    "cut short": ("FP64", 64, bytes(60), "nor a binary_data_size that the body holds"),
    "left over": ("FP64", 64, bytes(65), "the last 1 bytes"),
    "half a value": ("FP64", 60, bytes(60), "not a whole number of values"),
    "a text longer than the body": ("BYTES", 6, struct.pack("<I", 9) + b"ab", "its bytes end within value 0"),
}


@pytest.mark.parametrize(("datatype", "size", "raw", "cause"), BAD_BYTES.values(), ids=list(BAD_BYTES))
def test_binary_data_must_fit(model_server, iris, datatype, size, raw, cause):
    head = v2(data=None, datatype=datatype, parameters={"binary_data_size": size})
    headers = {"inference-header-content-length": str(len(head))}
    assert cause in model_server.http.post(f"/v2/models/{iris}/infer", content=head + raw, headers=headers).text


def test_onnx_takes_tensors_of_any_shape(model_server):
    name = onnx_example(model_server, "sigmoid.onnx")
    assert model_server.predict(name, [[[0] * 5] * 4] * 3).json() == {"predictions": [[[0.5] * 5] * 4] * 3}
    assert model_server.predict(name, [{"x": [[0] * 5] * 4}] * 3).json() == {"predictions": [[[0.5] * 5] * 4] * 3}
    tensor = {"name": "x", "shape": [3, 4, 5], "datatype": "FP32"}
    assert model_server.http.get(f"/v2/models/{name}").json()["inputs"] == [tensor]
    (output,) = model_server.infer(name, tensor | {"data": [0] * 60}).json()["outputs"]
    assert (output["name"], output["data"]) == ("y", [0.5] * 60)
    assert "has the shape [1, 2], not [3, 4, 5]" in model_server.predict(name, [[1, 2]]).text


def test_an_onnx_classifier_gives_each_row_its_label_and_probabilities(model_server):
    name = onnx_example(model_server, "logreg_iris.onnx")
    assert model_server.http.get(f"/v2/models/{name}").json()["outputs"][1]["parameters"] == {"classes": [0, 1, 2]}
    rows = model_server.predict(name, [[5.1, 3.5], [6.7, 3.0], [5.0, 2.0]]).json()["predictions"]
    assert len(rows) == 3
    for row in rows:
        assert sum(row["probabilities"]) == pytest.approx(1, abs=1e-5)
        assert row["probabilities"][row["label"]] == max(row["probabilities"])
