"""A graph with running pods. The manual's example has real models and every type of node."""

import json
import os

import httpx

from tests.harness.console import run_console
from tests.harness.graphs import graph, node
from tests.harness.tiny_models import tiny_service

ANSWER = '{"predictions":[1]}'


def test_the_console_sends_the_sample_through_the_local_gateway(local_cluster, namespace, tmp_path):
    annotations = {"salver.dev/sample-request": '{"instances": [1]}'}
    chain = graph(node("Sequence", {"serviceName": "model"}), annotations=annotations)
    local_cluster.up([tiny_service("model", ANSWER, tmp_path / "model"), chain], namespace)

    with (
        run_console(local_cluster.kubeconfig, "-n", namespace, env=os.environ | local_cluster.env) as url,
        httpx.Client(base_url=f"{url}api/InferenceGraph/{namespace}/chain", timeout=90, trust_env=False) as client,
    ):
        sample = client.get("/sample").json()
        answer = client.post("/predict", params={"path": sample["path"]}, json=json.loads(sample["body"])).json()

    assert (answer["status"], answer["body"]) == (200, ANSWER)
