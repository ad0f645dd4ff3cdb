"""Verdicts on states that the local node cannot be brought to, or not on cue."""

import pytest

from salver.why.explain import explain
from salver.why.facts import Facts
from salver.why.text import format_chain
from serving.diagnosis.pods import diagnose_pods
from tests.harness.graphs import graph, node
from tests.harness.manager import sklearn_service

RUNNING = {"state": {"running": {}}}
SERVING = RUNNING | {"ready": True}
DONE = {"state": {"terminated": {"exitCode": 0}}}
NOT_STARTED = {"state": {"waiting": {"reason": "PodInitializing"}}}


def condition(type_, status, reason="", message=""):
    return {"type": type_, "status": status, "reason": reason, "message": message}


NOT_READY = (condition("Ready", "False", "Starting"), condition("PredictorReady", "False", "Starting"))
READY = tuple(condition(type_, "True") for type_ in ("Ready", "PredictorReady", "IngressReady"))


def exited(code=1, reason="Error", message="", state=None):
    ended = {"exitCode": code, "reason": reason, "message": message}
    return {"state": state or {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}}


def pod(initializer=DONE, server=NOT_STARTED, *, node_name="n1", conditions=(), uri="s3://b/m"):
    return {
        "metadata": {"name": "p", "uid": "p"},
        "spec": {
            "nodeName": node_name,
            "initContainers": [{"name": "storage-initializer", "image": "init", "args": [uri, "/mnt/models"]}],
            "containers": [{"name": "kserve-container", "image": "server"}],
        },
        "status": {
            "conditions": [condition("Ready", str(server is SERVING)), *conditions],
            "initContainerStatuses": [{"name": "storage-initializer", **initializer}],
            "containerStatuses": [{"name": "kserve-container", **server}],
        },
    }


def event(reason, message):
    return {"reason": reason, "message": message, "involvedObject": {"uid": "p"}}


def deployment(*conditions, replicas=1):
    metadata = {"name": "iris-predictor", "labels": {"component": "predictor"}}
    return {"metadata": metadata, "spec": {"replicas": replicas}, "status": {"conditions": list(conditions)}}


def service(*pods, conditions=NOT_READY, annotations=None, **facts):
    resource = sklearn_service("iris", namespace="team", annotations=annotations)
    resource["status"] = {"conditions": list(conditions)}
    return Facts(resource, **{"deployments": [deployment()], "pods": pods} | facts)


def protected(reason, *pods):
    conditions = [condition(type_, "False", reason, "The manager's words.") for type_ in ("Ready", "KeysEnforced")]
    return service(*pods, conditions=conditions, annotations={"salver.dev/auth-secret": "iris-keys"})


def refused(message):
    return service(deployments=[deployment(condition("ReplicaFailure", "True", "FailedCreate", message))])


def model(*conditions, parent=None, observed=2):
    resource = {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "TrainedModel",
        "metadata": {"name": "cat", "namespace": "team", "generation": 2},
        "spec": {"inferenceService": "iris"},
        "status": {"conditions": [condition("Ready", "False"), *conditions], "observedGeneration": observed},
    }
    return Facts(resource, related={"iris": parent or service(conditions=READY)})


def graph_of(step):
    resource = graph(node("Sequence", {"serviceName": step.name})) | {"status": {"conditions": NOT_READY}}
    return Facts(resource, related={step.name: step})


UNSCHEDULED = pod({}, {}, node_name=None, conditions=[condition("PodScheduled", "False", "Unschedulable", "a taint")])
TRACEBACK = """Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 'weights'\n"""
EVICTED = {
    "metadata": {"name": "before", "creationTimestamp": "2026-01-01T10:00:00Z"},
    "status": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: ephemeral-storage. "},
}

CASES = {
    "no manager": (service(conditions=(), deployments=()), "controller", "waiting", "check that the manager runs"),
    "stopped": (
        service(annotations={"serving.kserve.io/stop": "true"}),
        *("controller", "broken", "kubectl annotate -n team inferenceservice iris serving.kserve.io/stop-"),
    ),
    "a ResourceQuota": (refused('pods "p" is forbidden: exceeded quota: gpus'), "quota", "broken", "ResourceQuota"),
    "a pod that admission denies": (refused("violates PodSecurity"), "workload", "broken", "violates PodSecurity"),
    "a taint": (service(UNSCHEDULED), "scheduling", "broken", "Add a toleration"),
    "a node on its way": (
        service(UNSCHEDULED, events=[event("TriggeredScaleUp", "pod triggered scale-up")]),
        *("scheduling", "waiting", "adding one"),
    ),
    "a booked node on its way": (
        service(UNSCHEDULED, conditions=[*NOT_READY, condition("PodsScheduled", "False", "WaitingForNodes", "1 of 1")]),
        *("scheduling", "waiting", "adding one"),
    ),
    "a volume's ConfigMap": (
        service(pod(NOT_STARTED), events=[event("FailedMount", 'configmap "ca" not found')]),
        *("secrets", "broken", "Create ConfigMap ca in namespace team"),
    ),
    "a mount that has since worked": (
        service(pod(RUNNING), events=[event("FailedMount", 'configmap "ca" not found')]),
        *("download", "waiting", "Downloading s3://b/m"),
    ),
    "a slow pull": (service(pod()), "image", "waiting", "preparing server"),
    "no credentials": (
        service(pod(exited(message="Unable to locate credentials"))),
        "download",
        "broken",
        "credentials",
    ),
    "a download that is trying again": (
        service(pod(exited(message="no such key", **RUNNING))),
        *("download", "broken", "Correct storageUri"),
    ),
    "an initializer out of memory": (
        service(pod(exited(137, "OOMKilled"))),
        *("download", "broken", "storageInitializer.memoryLimit"),
    ),
    "a cause that only the log has": (
        service(pod(server=exited()), logs={("p", "kserve-container"): "No module named 'torch'"}),
        *("load", "broken", "libraries or versions"),
    ),
    "a traceback before the shutdown": (
        service(pod(server=exited()), logs={("p", "kserve-container"): TRACEBACK + "INFO: Shutting down\n" * 20}),
        *("load", "broken", "Cause: Container kserve-container exits instead of serving: KeyError: 'weights'\n"),
    ),
    "a download that fills the disk": (
        service(pod(exited(message="[Errno 28] No space left on device"))),
        *("download", "broken", "storage-initializer ran out of disk space"),
    ),
    "an eviction, whose replacement downloads again": (
        service(pod(RUNNING), evicted=[EVICTED]),
        *("disk", "broken", "low on resource: ephemeral-storage"),
    ),
    "a liveness probe that is too eager": (
        service(pod(server=exited(137)), events=[event("Killing", "Container kserve-container failed liveness probe")]),
        *("probes", "broken", "startupProbe"),
    ),
    "a server that is loading": (
        service(pod(server=RUNNING), events=[event("Unhealthy", "connection refused")]),
        *("probes", "waiting", "connection refused"),
    ),
    "a server that listens without its model": (
        service(pod(server=RUNNING | {"started": False})),
        *("probes", "waiting", "its startup probe"),
    ),
    "a new revision that fails beside the old": (
        service(pod(server=SERVING), pod(server=exited()), conditions=READY),
        *("load", "broken", "is Ready, but"),
    ),
    "a rollout that was turned back": (
        service(pod(server=SERVING), conditions=[*READY, condition("RolledOut", "False", "Aborted", "Too slow.")]),
        *("rollout", "broken", "Too slow."),
    ),
    "no gateway": (
        service(pod(server=SERVING), conditions=[condition("IngressReady", "False", "GatewayNotFound", "Create it.")]),
        *("route", "broken", "Create it."),
    ),
    "a cause that only the manager knows": (
        service(pod(server=SERVING), conditions=[condition("Ready", "False", "NameConflict", "HPA is taken")]),
        *("status", "broken", "HPA is taken"),
    ),
    "no Secret of keys": (
        protected("SecretNotFound", pod(server=RUNNING)),
        *("keys", "broken", "salver keys create inferenceservice/iris -n team CALLER"),
    ),
    "a Secret with no keys": (protected("NoKeys"), "keys", "broken", "iris-keys has no keys"),
    "keys that cannot be enforced": (protected("HeadlessService"), "keys", "broken", "The manager's words."),
    "keys that a pod has yet to confirm": (
        protected("NotEnforcedYet", pod(server=SERVING)),
        "keys",
        "waiting",
        "confirmed",
    ),
    "keys that wait for a pod to start": (
        protected("NotEnforcedYet", pod(server=RUNNING)),
        "probes",
        "waiting",
        "probe",
    ),
    "counts that cannot be read": (
        service(pod(server=SERVING), conditions=[*READY, condition("CountsRead", "False", "Unreachable", "Pod p.")]),
        *("counts", "broken", "Pod p."),
    ),
    "a step that has granted no key": (
        Facts(
            graph(node("Sequence", {"serviceName": "iris"}))
            | {"status": {"conditions": [condition("StepsReady", "False", "KeyNotGranted", "iris")]}},
            related={"iris": service(conditions=READY)},
        ),
        *("steps", "broken", "--graph chain"),
    ),
    "a Ready step that takes no OpenAI requests": (
        Facts(
            graph(node("Switch", {"serviceName": "iris"}))
            | {"status": {"conditions": [condition("StepsReady", "False", "NotALanguageModel", "iris is sklearn")]}},
            related={"iris": service(conditions=READY)},
        ),
        *("steps", "broken", "iris is sklearn"),
    ),
    "a model too large": (
        model(condition("MemoryResourceAvailable", "False", "MemoryResourceNotAvailable", "raise the limit")),
        *("memory", "broken", "raise the limit"),
    ),
    "a model that does not load": (
        model(condition("Loaded", "False", "LoadFailed", "invalid load key")),
        *("load", "broken", "damaged"),
    ),
    "a model whose parent is stuck": (model(parent=service(UNSCHEDULED)), "scheduling", "broken", "iris is not Ready"),
    "a step that does not exist": (
        Facts(
            graph(node("Sequence", {"serviceName": "irsi"})) | {"status": {"conditions": NOT_READY}},
            related={"irsi": None},
        ),
        *("steps", "broken", "InferenceService or TrainedModel irsi does not exist"),
    ),
    "a step whose model does not load": (
        graph_of(model(condition("Loaded", "False", "LoadFailed", "invalid load key"))),
        *("load", "broken", "TrainedModel cat is not Ready"),
    ),
    "a step whose model's parent is stuck": (
        graph_of(model(parent=service(UNSCHEDULED))),
        *("scheduling", "broken", "InferenceService iris is not Ready"),
    ),
    "a step whose model was just edited": (
        graph_of(model(observed=1)),
        *("steps", "waiting", "latest edit of TrainedModel cat"),
    ),
}


def printed(facts):
    return format_chain(explain(facts), terminal=False)


@pytest.mark.parametrize(("facts", "link", "state", "words"), CASES.values(), ids=list(CASES))
def test_the_cause(facts, link, state, words):
    cause = explain(facts).root_cause

    assert (cause.name, cause.state) == (link, state)
    assert words in printed(facts)


def test_own_code_that_fails_is_not_taken_for_a_damaged_model():
    facts = service(pod(server=exited(message="cannot read settings")))
    facts.spec["predictor"] = {"containers": [{"name": "kserve-container"}]}

    assert "the container's code" in explain(facts).culprit.fix


def test_an_exception_that_was_handled_does_not_choose_the_fix():
    log = "ImportError: no cupy\nINFO loading model\nMODEL_DIR is not set\n"
    link = explain(service(pod(server=exited(message=log)), logs={("p", "kserve-container"): log})).culprit

    assert link.fix.startswith("Mend what the log reports")
    assert [each.text for each in link.evidence] == ["exit code 1 (Error)", log.strip()]


def test_a_segmentation_fault_is_named_and_no_exception_is_blamed():
    crashed = pod(server=exited(139, message=TRACEBACK))

    assert explain(service(crashed)).culprit.summary.endswith(": a segmentation fault (SIGSEGV)")
    assert diagnose_pods([crashed]).message.endswith("code 139: a segmentation fault (SIGSEGV)")


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:hunter2@db/x",
        "https://store/m?sig=hunter2",
        "host=db password=hunter2",
        "{'api_key': 'my hunter2'}",
        "HF_TOKEN=hunter2",
        "Authorization: Bearer hunter2hunter2",
    ],
)
def test_a_credential_in_a_log_is_hidden(text):
    log = f"Starting with {text}\nOSError: cannot use {text}\n"
    crashed = pod(server=exited(message=log))

    for said in diagnose_pods([crashed]).message, str(explain(service(crashed, logs={("p", "kserve-container"): log}))):
        assert "cannot use" in said
        assert "hunter2" not in said


def test_the_status_has_the_cause_alone():
    diagnosis = diagnose_pods([pod(server=exited(message=TRACEBACK + "INFO: Shutting down\n"))])

    assert diagnosis.message == "Container kserve-container of pod p exited with code 1: KeyError: 'weights'"


@pytest.mark.parametrize(("created", "is_named"), [("2026-01-01T10:00:02Z", True), ("2026-01-03T10:00:00Z", False)])
def test_the_status_names_an_eviction_only_to_its_replacement(created, is_named):
    replacement = pod(RUNNING)
    replacement["metadata"]["creationTimestamp"] = created

    assert ("Pod before ran out of disk space" in diagnose_pods([EVICTED, replacement]).message) is is_named


def test_an_edit_that_salvers_manager_has_not_seen():
    facts = service(pod(server=SERVING), conditions=READY)
    facts.resource["metadata"]["generation"], facts.status["observedGeneration"] = 2, 1
    assert explain(facts).culprit is None  # KServe's manager made this Deployment.

    facts.deployments[0]["metadata"]["annotations"] = {"salver.dev/revision": "1234abcd"}
    assert explain(facts).culprit.name == "controller"


def test_a_failed_download_whose_secret_is_absent():
    facts = service(pod(exited()), absent_secrets={"default": ["s3-keys"]})

    assert explain(facts).culprit.summary == "Secret s3-keys does not exist, so the download has no credentials."


def test_nothing_is_blamed_for_a_service_that_serves_or_sleeps():
    assert explain(service(pod(server=SERVING), conditions=READY)).culprit is None
    assert explain(service(conditions=READY, deployments=[deployment(replicas=0)])).culprit is None


def test_other_peoples_text_cannot_steer_the_terminal_or_leak_a_signature():
    log = {("p", "storage-initializer"): "\x1b[2J\x1b]0;title\x07[bold]failed[/]"}

    text = printed(service(pod(exited(), uri="https://me:pw@host/m?sig=hunter2"), logs=log))

    assert "[bold]failed[/]" in text
    assert [word for word in ("\x1b", "\x07", "hunter2", "me:pw") if word in text] == []
