"""What the Deployment controller would report, for API servers on which no pod runs."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import httpx

from tests.harness.kube import KubeError
from tests.harness.waiting import wait_for


def mark_ready(kube, name):
    """Wait for that Deployment in the client's namespace, and report its current generation rolled out."""
    return _report(kube, wait_for(lambda: kube.get("Deployment", name), what=f"the Deployment {name}"))


@contextmanager
def ready_deployments(kube):
    """For the length of a block, report every Deployment in the client's namespace rolled out."""

    def answer(events):
        with suppress(httpx.TransportError, json.JSONDecodeError):  # The block may end in the middle of an event.
            for event in map(json.loads, events.iter_lines()):
                deployment = event["object"]
                outdated = deployment["status"].get("observedGeneration") != deployment["metadata"]["generation"]
                if outdated and event["type"] != "DELETED":
                    with suppress(KubeError):  # The test may have deleted it since.
                        _report(kube, deployment)

    params = {"watch": "true", "resourceVersion": "0"}
    with kube.http.stream("GET", kube.path("Deployment"), params=params, timeout=None) as events:
        thread = threading.Thread(target=answer, args=[events])
        connection = events.extensions["network_stream"].get_extra_info("socket")
        thread.start()
        try:
            yield
        finally:
            connection.shutdown(socket.SHUT_RD)
            thread.join()


def _report(kube, deployment):
    counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
    status = dict.fromkeys(counts, deployment["spec"]["replicas"]) | {
        "observedGeneration": deployment["metadata"]["generation"],
        "conditions": [
            {"type": "Available", "status": "True", "reason": "MinimumReplicasAvailable"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    }
    metadata = deployment["metadata"]
    return kube.patch("Deployment", metadata["name"], {"status": status}, metadata["namespace"], subresource="status")
