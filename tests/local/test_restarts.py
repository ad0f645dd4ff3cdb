"""Which pods an edit to a ConfigMap or Secret restarts, and what `salver up` waits for meanwhile."""

import base64

import pytest

from salver.local.node.inputs import differences, source_digests
from salver.local.progress import State, progress_of
from salver.local.scope import Scope

RESTARTED = "kubectl.kubernetes.io/restartedAt"
LABELS = {"serving.kserve.io/inferenceservice": "app"}
MOUNTED = {"volumeMounts": [{"name": "files", "mountPath": "/app"}]}


def pod_with(container=(), volume=(), name="app-1", stamp=None, status=(), **metadata):
    owner = {"kind": "ReplicaSet", "name": "app-predictor-5bf8c", "controller": True}
    metadata |= {"name": name, "namespace": "default", "labels": LABELS, "ownerReferences": [owner]}
    containers = [{"name": "kserve-container", "image": "python", **dict(container)}]
    return {
        "metadata": metadata | {"annotations": {RESTARTED: stamp} if stamp else {}},
        "spec": {"containers": containers, "volumes": [{"name": "files", **dict(volume)}]},
        "status": dict(status),
    }


def from_key(field, key):
    return {"env": [{"name": "X", "valueFrom": {field: {"name": "it", "key": key}}}]}


SOURCES = {
    "a mounted ConfigMap": (MOUNTED, {"configMap": {"name": "it"}}, ["ConfigMap it"]),
    "a mounted Secret": (MOUNTED, {"secret": {"secretName": "it"}}, ["Secret it"]),
    "a projected one": (MOUNTED, {"projected": {"sources": [{"secret": {"name": "it"}}]}}, ["Secret it"]),
    "envFrom": ({"envFrom": [{"configMapRef": {"name": "it"}}]}, {}, ["ConfigMap it"]),
    "the edited key": (from_key("secretKeyRef", "edited"), {}, ["Secret it"]),
    "another key": (from_key("configMapKeyRef", "same"), {}, []),
    "another item": (MOUNTED, {"configMap": {"name": "it", "items": [{"key": "same", "path": "a"}]}}, []),
    "a volume that it does not mount": ({}, {"configMap": {"name": "it"}}, []),
    "the agent's keys": (MOUNTED | {"image": "salver/agent:1"}, {"secret": {"secretName": "it"}}, []),
}


@pytest.mark.parametrize(("container", "volume", "expected"), SOURCES.values(), ids=list(SOURCES))
def test_a_container_is_behind_only_what_it_reads(container, volume, expected):
    pod = pod_with(container, volume)

    def digests(value):
        data = {"same": "YQ==", "edited": base64.b64encode(value).decode()}
        return source_digests(pod["spec"]["containers"][0], pod, lambda *_: {"data": data})

    assert list(differences(digests(b"old"), digests(b"new"))) == expected


def named(kind, name, api_version="v1", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}


def service_with(ready, reason="", transition="UpToDate"):
    service = named("InferenceService", "app", "serving.kserve.io/v1beta1", namespace="default", uid="1", generation=1)
    status = {"observedGeneration": 1, "servingRuntimeName": "own", "modelStatus": {"transitionStatus": transition}}
    conditions = [{"type": "Ready", "status": ready, "reason": reason, "message": "the crash on record"}]
    return service | {"status": status | {"conditions": conditions}}


SCOPES = {
    "no files": ([], True),
    "the service": ([service_with("True")], True),
    "its ConfigMap": ([named("ConfigMap", "it")], True),
    "its runtime": ([named("ServingRuntime", "own", "serving.kserve.io/v1alpha1")], True),
    "a namesake elsewhere": ([named("ConfigMap", "it", namespace="other")], False),
    "a Secret of that name": ([named("Secret", "it")], False),
}


@pytest.mark.parametrize(("objects", "is_affected"), SCOPES.values(), ids=list(SCOPES))
def test_up_concerns_itself_with_what_its_files_bear_on(objects, is_affected):
    scope = Scope.of(objects, "default")
    services, pods = [service_with("True")], [pod_with(MOUNTED, {"configMap": {"name": "it"}})]

    assert (scope.resources(services, pods), scope.pods(services, pods)) == (
        (services, pods) if is_affected else ([], [])
    )


READY = {"conditions": [{"type": "Ready", "status": "True"}]}
CRASHED = {"containerStatuses": [{"name": "kserve-container", "state": {"terminated": {"exitCode": 1}}}]}
BLOCKED = service_with("False", "ModelLoadFailed", "BlockedByFailedLoad")
OLD = {"name": "app-0", "stamp": "earlier"}
RESTARTS = {
    "an old crash is no verdict": (BLOCKED, [pod_with(**OLD, status=CRASHED), pod_with(stamp="now")], State.WORKING),
    "a new crash is one": (
        BLOCKED,
        [pod_with(**OLD, status=READY), pod_with(stamp="now", status=CRASHED)],
        State.FAILED,
    ),
    "an old pod still answers": (
        service_with("True"),
        [pod_with(**OLD, status=READY, deletionTimestamp="now"), pod_with(stamp="now", status=READY)],
        State.WORKING,
    ),
    "only new pods answer": (
        service_with("True"),
        [pod_with(**OLD, deletionTimestamp="now"), pod_with(stamp="now", status=READY)],
        State.DONE,
    ),
}


def deployment_with(**counts):
    owners = [{"uid": "1", "controller": True}]
    template = {"metadata": {"annotations": {RESTARTED: "now"}}}
    return named("Deployment", "app-predictor", namespace="default", generation=2, ownerReferences=owners) | {
        "spec": {"replicas": 1, "selector": {"matchLabels": LABELS}, "template": template},
        "status": {"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1} | counts,
    }


@pytest.mark.parametrize(("service", "pods", "expected"), RESTARTS.values(), ids=list(RESTARTS))
def test_progress_during_a_restart(service, pods, expected):
    assert progress_of(service, [deployment_with()], pods).state == expected


def test_the_crash_that_an_update_has_cured_is_not_shown():
    pods = [pod_with(name="app-0", stamp="now", status=CRASHED), pod_with(stamp="now", status=READY)]
    service = service_with("True", transition="InProgress")

    assert "exited" not in progress_of(service, [deployment_with(replicas=2)], pods).message
    assert "exited" in progress_of(service, [deployment_with(replicas=2, updatedReplicas=2)], pods).message
