"""Models on demand from end to end, on the local cluster."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.local_cluster import apply_when_admitted
from tests.harness.models import ON_DEMAND, multi_model_service, trained_model, verdicts
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.disruptive


def test_a_service_turns_to_on_demand_and_a_model_to_a_new_version_and_no_request_fails(second_cluster, file_server):
    with second_cluster.namespace("on-demand") as kube, second_cluster.client("host", kube.namespace) as http:

        def model(number, version=0):
            return trained_model(f"m{number}", "200Mi", file_server.model(number + version))

        def predict(number):
            response = http.post(f"/v1/models/m{number}:predict", json={"instances": [[0]]})
            return response.json()["predictions"][0] if response.is_success else response.text

        def ready(number):
            found = kube.get("TrainedModel", f"m{number}")
            is_current = found["status"]["observedGeneration"] == found["metadata"]["generation"]
            return is_current and verdicts(found["status"])["Ready"]

        def call():
            while not done.wait(0.02):
                answers.update((number, predict(number)) for number in (0, 1))

        service, done, answers = multi_model_service(), threading.Event(), Counter()
        service["spec"]["predictor"]["model"]["resources"]["requests"]["cpu"] = "10m"
        service["spec"]["predictor"]["minReplicas"] = 2
        second_cluster.up([service, model(0), model(1)], kube.namespace)
        with ThreadPoolExecutor(1) as thread:
            calling = thread.submit(call)
            try:
                service["metadata"]["annotations"] = ON_DEMAND
                for each in (service, *map(model, range(2, 16)), trained_model("bad", uri=f"{file_server.url}/x")):
                    apply_when_admitted(kube, each)
                wait_for(lambda: [ready(number) for number in range(16)] == ["True"] * 16, 180, pause=0.5)
                assert [predict(number) for number in range(16)] == list(range(16))
                apply_when_admitted(kube, model(1, version=100))
                wait_for(lambda: ready(1) == "True")
                assert [predict(1) for _ in range(4)] == [101] * 4
            finally:
                done.set()
        calling.result()
        assert answers.keys() - {(1, 101)} == {(0, 0), (1, 1)}
        wait_for(lambda: "404 Not Found" in kube.condition("TrainedModel", "bad")["message"])
        where = ("-n", kube.namespace, "--kubeconfig", second_cluster.kubeconfig)
        assert "In memory on pod host-predictor-" in second_cluster.salver("why", "m1", *where).stdout
        assert "/17" in second_cluster.salver("top", "host", "--interval=0.2", *where).stdout
