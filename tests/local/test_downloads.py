"""The local cluster with what must first be downloaded: a language model, MLServer, or new environments."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from salver.local.ports import free_port
from tests.harness.local_cluster import MODELS, LocalCluster
from tests.harness.shared import ROOT
from tests.harness.waiting import wait_for

pytestmark = [
    pytest.mark.skipif(not shutil.which("uv"), reason="needs uv"),
    pytest.mark.timeout(1800),
]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def environment(folder, *packages):
    run("uv", "venv", "--python", sys.executable, folder)
    run("uv", "pip", "install", "--python", folder, *packages)
    return folder / "bin"


def iris(**model):
    header = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": {"name": "iris"}}
    return header | {"spec": {"predictor": {"model": {"modelFormat": {"name": "sklearn"}, **model}}}}


@pytest.mark.language_model
def test_a_language_model_streams_to_the_openai_client(local_cluster, namespace):
    local_cluster.salver("up", "-n", namespace, ROOT / "examples" / "llm.yaml", check=True)
    url = f"http://localhost:{local_cluster.home.settings().gateway_port}/serving/{namespace}/chat"

    *chunks, end = local_cluster.salver("predict", "chat", "-n", namespace).stdout.split("data: ")[1:]
    assert (len(chunks) > 3, {json.loads(chunk)["model"] for chunk in chunks}, end.strip()) == (
        True,
        {"chat"},
        "[DONE]",
    )

    from openai import BadRequestError, DefaultHttpxClient, OpenAI

    def chat(**options):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        return client.chat.completions.create(model="chat", messages=messages, max_tokens=8, **options)

    client = OpenAI(base_url=f"{url}/openai/v1", api_key="unused", http_client=DefaultHttpxClient(trust_env=False))
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chat(stop="of France", stream=True))
    assert streamed == chat(stop=["of France"]).choices[0].message.content == "The capital "
    assert len({chat(temperature=2, seed=seed).choices[0].message.content for seed in range(3)}) > 1
    counted = client.post("/completions", body={"prompt": "1, 2, 3,", "stop": "6", "max_tokens": 20}, cast_to=object)
    assert counted["choices"][0]["text"] == " 4, 5, "
    with pytest.raises(BadRequestError, match="n: is not supported"):
        chat(n=2)


@pytest.mark.installed
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="NumPy 1 needs Python 3.12 or older")
def test_a_model_is_loaded_by_the_libraries_that_saved_it(local_cluster, namespace, tmp_path):
    python = environment(tmp_path / "own", "scikit-learn==1.3.2", "numpy<2") / "python"
    (next((tmp_path / "own").glob("lib/*/site-packages")) / "versions.py").write_text(
        "import numpy, sklearn\n"
        "class Model(sklearn.base.BaseEstimator):\n"
        "    def predict(self, rows): return numpy.array([f'{sklearn.__version__} {numpy.__version__[0]}'])\n"
    )
    (tmp_path / "model").mkdir()
    run(python, "-c", "import joblib, versions; joblib.dump(versions.Model(), 'model/model.joblib')", cwd=tmp_path)

    manifest = json.dumps(iris(storageUri="./model"))
    local_cluster.salver("up", "-n", namespace, "--python", "own", "-", stdin=manifest, cwd=tmp_path, check=True)

    answer = local_cluster.salver("predict", "iris", "-n", namespace, "-d", '{"instances": [[0]]}')
    assert answer.stdout == '{"predictions":["1.3.2 1"]}\n'


@pytest.mark.peer
def test_mlserver_stands_in_for_its_image(local_cluster, namespace):
    local_cluster.up(
        [iris(storageUri=f"file://{MODELS}/iris", runtime="kserve-mlserver", protocolVersion="v2")], namespace
    )

    request = '{"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [6.8, 2.8, 4.8, 1.4]}]}'
    # MLServer opens its port, which is all that the stock runtime's probe asks, before it loads the model.
    answer = wait_for(lambda: local_cluster.salver("predict", "iris", "-n", namespace, "-d", request, check=True))
    assert json.loads(answer.stdout)["outputs"][0]["data"] == [1]


@pytest.mark.installed
def test_the_first_example_runs_outside_the_checkout(tmp_path):
    salver = environment(tmp_path / "installed", f"git+file://{ROOT}") / "salver"

    with LocalCluster(tmp_path / "home") as cluster:
        outside = {"cwd": tmp_path, "env": os.environ | cluster.env}
        run(salver, "up", f"--port={free_port()}", "examples/iris.yaml", **outside)
        assert run(salver, "predict", "iris", **outside) == '{"predictions":[1,0]}\n'
