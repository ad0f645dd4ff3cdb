"""What `salver up` and `salver init` make of their arguments, with no cluster."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from salver.errors import UserError
from salver.from_model.arguments import Choices, read_arguments
from salver.from_model.names import name_for
from tests.harness.commands import run_salver
from tests.harness.local_cluster import MODELS

PICKLE = (MODELS / "iris" / "model.joblib").read_bytes()
XGBOOST = (MODELS / "iris-xgboost" / "model.json").read_bytes()
LIGHTGBM = b"tree\nversion=v4\n"
MLMODEL = b"flavors: {sklearn: {pickled_model: model.pkl}}"
SERVICE = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": {"name": "churn"}}
MANIFEST = json.dumps(SERVICE).encode()


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def read(files, *arguments, **choices):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    return read_arguments(arguments, Choices(**choices), recursive=False)


def served(document):
    model = document.object["spec"]["predictor"]["model"]
    return (
        document.object["metadata"]["name"],
        model["modelFormat"]["name"],
        model["storageUri"],
        *model.get("args", ()),
    )


ON_DISK = {
    "one file among others": (
        {"a.joblib": PICKLE, "b.pkl": PICKLE, "c.py": b""},
        "a.joblib",
        ("a", "sklearn", "./a.joblib"),
    ),
    "XGBoost's JSON": ({"a.json": XGBOOST}, "a.json", ("a", "xgboost", "./a.json")),
    "a .bst by its content": ({"a.bst": LIGHTGBM}, "a.bst", ("a", "lightgbm", "./a.bst")),
    "ONNX": ({"a.onnx": b"\x08\x07"}, "./a.onnx", ("a", "onnx", "./a.onnx")),
    "ONNX with its weights apart": (
        {"b/a.onnx": b"\x08\x07", "b/a.onnx.data": b"\0"},
        "b/a.onnx",
        ("a", "onnx", "./b", "--model_dir=/mnt/models/a.onnx"),
    ),
    **{
        f"its own module, in protocol {protocol}": (
            {"a.pkl": pickle.dumps(json.JSONDecoder, protocol), "code/json/decoder.py": b""},
            "a.pkl",
            ("a", "sklearn", "./", "--model_dir=/mnt/models/a.pkl"),
        )
        for protocol in (2, 5)
    },
    "GGUF by its content": ({"a": b"GGUF\3\0"}, "a", ("a", "gguf", "./a")),
    "another suffix": ({"a.sav": PICKLE}, "a.sav", ("a", "sklearn", "./a.sav", "--model_dir=/mnt/models/a.sav")),
    "a file URI": ({"a.pkl": PICKLE}, "file://./a.pkl", ("a", "sklearn", "./a.pkl")),
    "above this folder": ({"../a.pkl": PICKLE}, "../a.pkl", ("a", "sklearn", "../a.pkl")),
    "this folder": ({"model.txt": LIGHTGBM}, ".", ("project", "lightgbm", "./")),
    "beside its scores": (
        {"a/model.json": XGBOOST, "a/scores.json": b"{}", "a/params.yaml": b"depth: 3"},
        "a/",
        ("a", "xgboost", "./a"),
    ),
    "the highest version": ({"a/9/m.pkl": PICKLE, "a/10/m.txt": LIGHTGBM}, "a", ("a", "lightgbm", "./a")),
    "MLflow": ({"a/MLmodel": MLMODEL, "a/model.pkl": PICKLE, "a/conda.yaml": b"name: x"}, "a", ("a", "mlflow", "./a")),
    "MLflow's file": ({"a/MLmodel": MLMODEL, "a/model.pkl": PICKLE}, "a/MLmodel", ("a", "mlflow", "./a")),
    "Hugging Face": ({"a/config.json": b"{}", "a/model.safetensors": b"x"}, "a", ("a", "huggingface", "./a")),
    "sentence-transformers": (
        {"a/config.json": b"{}", "a/modules.json": b"[]", "a/pytorch_model.bin": b"x"},
        "a",
        ("a", "huggingface", "./a", "--task=text_embedding"),
    ),
    "a folder with a GGUF file": ({"a/b.GGUF": b"GGUF"}, "a", ("a", "gguf", "./a")),
}


@pytest.mark.parametrize(("files", "argument", "expected"), ON_DISK.values(), ids=list(ON_DISK))
def test_a_model_on_disk(files, argument, expected):
    assert list(map(served, read(files, argument).documents)) == [expected]


URIS = {
    "s3://models/churn/3/model.joblib": ("churn", "sklearn"),
    "gs://models/fraud.json": ("fraud", "xgboost"),
    "pvc://claim/Ranker.TXT": ("ranker", "lightgbm"),
    "https://user:secret@example.com/My%20Net.onnx?sig=a/b.pkl": ("my-net", "onnx"),
    "https://user:a/b?c@example.com/net.onnx": ("net", "onnx"),
    "https://example.com:8443/net.onnx?as=me@example.com": ("net", "onnx"),
    "hf://Qwen/Qwen2.5-0.5B:main": ("qwen2-5-0-5b", "huggingface"),
    "hf://someone/small-GGUF": ("small-gguf", "gguf"),
    "hf://someone/small/q8_0.gguf": ("q8-0", "gguf"),
}


@pytest.mark.parametrize(("uri", "expected"), URIS.items())
def test_a_uri(uri, expected):
    assert list(map(served, read({}, uri).documents)) == [(*expected, uri)]


def test_the_user_outranks_what_is_inferred():
    (remote,) = read({}, "s3://models/churn/", format="mlflow", name="other").documents
    (local,) = read({"a/m.pkl": PICKLE, "a/m.json": XGBOOST}, "a", format="xgboost").documents

    assert served(remote) == ("other", "mlflow", "s3://models/churn/")
    assert served(local) == ("a", "xgboost", "./a", "--framework=xgboost")


MANIFESTS = {
    "JSON": ({"model.json": MANIFEST}, "model.json"),
    "UTF-16 with no suffix": ({"service": MANIFEST.decode().encode("utf-16")}, "service"),
    "a folder that also has a model": ({"a/service.yaml": MANIFEST, "a/model.pkl": PICKLE}, "a"),
}


@pytest.mark.parametrize(("files", "argument"), MANIFESTS.values(), ids=list(MANIFESTS))
def test_a_manifest_stays_one(files, argument):
    arguments = read(files, argument)

    assert ([each.object for each in arguments.manifests], arguments.models) == ([SERVICE], [])


def test_models_mix_with_manifests_and_count_once():
    arguments = read({"a.pkl": PICKLE, "b.txt": LIGHTGBM, "c.yaml": MANIFEST}, "a.pkl", "c.yaml", "b.txt", "./a.pkl")

    assert [each.object["metadata"]["name"] for each in arguments.documents] == ["churn", "a", "b"]


REFUSED = {
    "missing": ({}, ["a.joblib"], "a.joblib: no such file or directory"),
    "empty": ({"a.joblib": b""}, ["a.joblib"], "a.joblib is empty."),
    "a pointer": ({"a.txt": b"version https://git-lfs.github.com/spec/v1"}, ["a.txt"], "a.txt is a Git LFS pointer"),
    "a name in Latin-1": ({"caf\udce9.pkl": PICKLE}, ["caf\udce9.pkl"], "is not UTF-8, so no manifest can name it"),
    "unknown": ({"a.h5": b"\x89HDF\0"}, ["a.h5"], "a.h5 is not a model. A model is a file ending in .joblib"),
    "not GGUF": ({"a.gguf": b"GG"}, ["a.gguf"], "does not begin as a GGUF file does"),
    "only the weights": ({"config.json": b"{}", "a.safetensors": b"\0"}, ["a.safetensors"], "Name its folder."),
    "a folder of neither": ({"a/b.csv": b"1"}, ["a"], "no .yaml, .yml or .json file, and no model"),
    "a folder of other YAML": ({"a/b.yaml": b"kind: Pod"}, ["a"], "a/b.yaml:1:1: is not a Kubernetes object"),
    "two in a folder": ({"a/b.pkl": PICKLE, "a/c.pkl": PICKLE}, ["a"], "holds several model files (b.pkl, c.pkl)"),
    "one name twice": ({"a.pkl": PICKLE, "a.txt": LIGHTGBM}, ["a.pkl", "a.txt"], "would both be served as a."),
    "a manifest's name": ({"churn.pkl": PICKLE, "a.yaml": MANIFEST}, ["churn.pkl", "a.yaml"], "a.yaml:1:1 has a"),
    "a manifest's URL": ({}, ["https://example.com/a.json"], "URLs are not read"),
    "no suffix": ({}, ["https://example.com/a?key=secret"], "example.com/a?[hidden]: the URI does not show the"),
    "another scheme": ({}, ["ftp://example.com/a.pkl"], "a model's URI starts with one of s3://"),
}


@pytest.mark.parametrize(("files", "arguments", "message"), REFUSED.values(), ids=list(REFUSED))
def test_what_cannot_be_served_is_explained(files, arguments, message):
    with pytest.raises(UserError) as refusal:
        read(files, *arguments)

    assert message in refusal.value.message


def test_a_scaler_that_is_left_out_is_named(capsys):
    read({"a.pkl": PICKLE, "b.pkl": b"\x80\x02csklearn.preprocessing._data\nStandardScaler\n."}, "a.pkl")

    assert "Warning: a.pkl is served without b.pkl, which is preprocessing." in capsys.readouterr().err


def test_a_name_is_for_one_model():
    with pytest.raises(UserError, match="--name is for one model's file, folder or URI, and 2 are given"):
        read({"a.pkl": PICKLE, "b.pkl": PICKLE}, "a.pkl", "b.pkl", name="c")
    assert "start with a letter" in run_salver("init", "a.pkl", "--name", "My Model").stderr


NAMES = {
    "My Model_v2.joblib": "my-model-v2",
    "churn/model.joblib": "churn",
    "churn/v2/best_model.pkl": "churn",
    "2024-03.pkl": "model-2024-03",
    "Größe.joblib.gz": "grosse",
    "模型.pkl": "model",
    "a" * 32 + "-" + "b" * 20 + ".pkl": "a" * 32 + "-853ce0",
}


@pytest.mark.parametrize(("path", "name"), NAMES.items())
def test_names(path, name):
    assert name_for(path.split("/"), is_file=True) == name


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_init_runs_nothing_of_a_model_and_needs_none_of_its_libraries():
    read({"My Model/model.pkl": pickle.dumps(MakesFolder()), "My Model/other.pkl": pickle.dumps([1])})
    script = "import sys; sys.modules.update(numpy=None, joblib=None); from salver.__main__ import main; main()"

    printed = subprocess.check_output([sys.executable, "-c", script, "init", "My Model"], text=True)

    assert not Path("unpickled").exists()
    Path("kept.yaml").write_text(printed)
    assert list(map(served, read({}, "kept.yaml").manifests)) == [("my-model", "sklearn", "./My Model")]
    assert "0 errors, 0 warnings" in run_salver("validate", "kept.yaml").output
