import json
import os

import httpx
import pytest

from tests.harness.console import run_console
from tests.harness.local_cluster import EXAMPLES

SETOSA, VERSICOLOR = [5.1, 3.5, 1.4, 0.2], [6.0, 2.7, 4.0, 1.2]


@pytest.fixture(scope="module")
def example(local_cluster):
    """The namespace in which it runs."""
    with local_cluster.namespace("graph") as kube:
        local_cluster.salver("up", "-n", kube.namespace, EXAMPLES / "graph.yaml", check=True)
        yield kube.namespace


def test_real_models_answer_through_every_type_of_node(local_cluster, example):
    with local_cluster.client("iris-graph", example) as client:
        easy = client.post("/", json={"instances": [SETOSA]})
        hard = client.post("/", json={"instances": [VERSICOLOR]})
        thorough = client.post("/", json={"instances": [VERSICOLOR], "thorough": True})

    assert easy.json() == {"predictions": [0]}
    assert hard.json() == {"predictions": [1]}
    assert thorough.json() == {name: {"predictions": [1]} for name in ("linear", "svm", "trees")}
    assert "expert" not in easy.headers["Server-Timing"]
    assert "expert" in hard.headers["Server-Timing"]


def test_the_console_sends_the_sample_through_the_local_gateway(local_cluster, example):
    with (
        run_console(local_cluster.kubeconfig, "-n", example, env=os.environ | local_cluster.env) as url,
        httpx.Client(base_url=f"{url}api/InferenceGraph/{example}/iris-graph", timeout=90, trust_env=False) as client,
    ):
        sample = client.get("/sample").json()
        answer = client.post("/predict", params={"path": sample["path"]}, json=json.loads(sample["body"])).json()

    assert (answer["status"], json.loads(answer["body"])) == (200, {"predictions": [1]})
