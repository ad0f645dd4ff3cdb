"""A version that has crashed one pod's server, in a pod that had loaded it."""

import pytest

from tests.harness.model_pods import entry
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.disruptive


def test_the_previous_version_answers_in_its_place_or_nothing_does(model_pods, file_server):
    old, uri = entry("a", file_server.model(1))["modelSpec"], file_server.model(2)
    crashed = {"cause": "it crashed another pod's server", "memoryLimit": 2**30}
    model_pods.list(entry("a", uri, previous=old), entry("b", uri))
    (pod,) = model_pods.start("p")
    wait_for(lambda: pod.agent.states() == {"a": "Loaded", "b": "Loaded"})
    assert [pod.predict("a"), pod.predict("b")] == [2, 2]

    model_pods.list(entry("a", uri, previous=old, setAside=crashed), entry("b", uri, setAside=crashed))
    assert [pod.predict("a"), pod.predict("b")] == [1, "HTTP 503"]
