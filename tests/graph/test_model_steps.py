"""Steps that name a TrainedModel."""

import json

import pytest

from graph.plan import plan_graph
from salver import manifests
from serving.kube.kinds import DEPLOYMENT
from serving.trained_model.api import TRAINED_MODEL
from serving.view import ClusterInfo, StaticView
from tests.graph.test_plan import (
    RUNTIME,
    argument,
    conditions,
    custom,
    iris,
    live,
    model,
    plan,
    protected_iris,
    stored,
    workload,
)
from tests.harness.graphs import graph, node
from tests.harness.world import World

V1, V2 = "http://iris/v1/models/cat:predict", "http://iris/v2/models/cat/infer"
MULTI_MODEL = {"name": "MULTI_MODEL_SERVER", "value": "true"}
SPEAKS_V2 = {"name": "PROTOCOL", "value": "v2"}
RUNTIMES = [
    stored(RUNTIME | {"kind": "ServingRuntime", "metadata": {"name": name}, "spec": {"containers": []} | spec})
    for name, spec in {"only-v2": {"protocolVersions": ["grpc-v2", "v2"]}, "kserve-mlserver": {}}.items()
]


def empty(**fields):
    return model(storageUri=None, **fields)


def trained(name="cat", ready="True", uri="s3://b/cat", **status):
    spec = {"inferenceService": "iris", "model": {"storageUri": uri, "framework": "sklearn", "memory": "1Mi"}}
    status = {"observedGeneration": 3, "conditions": [{"type": "Ready", "status": ready}]} | status
    return stored(TRAINED_MODEL.manifest({"name": name}, spec=spec, status=status))


def calls(*names):
    return graph(node("Sequence", *({"serviceName": name} for name in names)))


def urls(planned):
    return [step["serviceUrl"] for step in json.loads(argument(planned))["nodes"]["root"]["steps"]]


def steps_ready(planned):
    [found] = [each for each in planned.status["conditions"] if each["type"] == "StepsReady"]
    return found["status"], found.get("message")


PARENTS = {
    "v1 by default": (empty(), V1),
    "the parent's protocolVersion": (empty(protocolVersion="v2"), V2),
    "a runtime that speaks only v2": (empty(runtime="only-v2"), V2),
    "MLServer, though its runtime lists nothing": (empty(runtime="kserve-mlserver"), V2),
    "a custom server": ({"predictor": custom(env=[MULTI_MODEL, SPEAKS_V2])}, V2),
    "a v1 transformer before a v2 server": (empty(runtime="only-v2") | {"transformer": custom()}, V1),
    "a v2 transformer": (empty() | {"transformer": custom(env=[SPEAKS_V2])}, V2),
    "the parent's name for its own model does not count": (empty(args=["--model_name=other"]), V1),
}


@pytest.mark.parametrize(("spec", "url"), PARENTS.values(), ids=list(PARENTS))
def test_a_model_is_called_in_its_parents_protocol(spec, url):
    assert urls(plan(calls("cat"), trained(), iris(spec), *RUNTIMES)) == [url]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [(empty(protocolVersion="grpc-v2"), "UnsupportedProtocol"), (empty(runtime="absent"), "RuntimeNotRecognized")],
)
def test_a_protocol_is_never_guessed(spec, reason):
    planned = plan(calls("cat"), trained(), iris(spec))

    assert (planned.children, conditions(planned)["Ready"]) == ([], ("False", reason))


def test_a_service_outranks_a_model_of_its_name():
    with_model, without = plan(calls("iris"), iris(), trained("iris", "False")), plan(calls("iris"), iris())

    assert (with_model.children, conditions(with_model)) == (without.children, conditions(without))


WAITING = "Waiting for TrainedModel cat to be Ready. `salver why tm/cat` gives the cause."
STATES = {
    "failed": (trained(ready="False"), ("False", WAITING)),
    "new": (trained() | {"status": {}}, ("Unknown", WAITING)),
    "Ready before an edit": (trained(uri="s3://b/cat-2", observedGeneration=2), ("Unknown", WAITING)),
    "failed before an edit": (trained(ready="False", observedGeneration=2), ("Unknown", WAITING)),
    "Ready under KServe's manager": (trained() | {"status": iris()["status"]}, ("True", None)),
}


@pytest.mark.parametrize(("cat", "verdict"), STATES.values(), ids=list(STATES))
def test_readiness_follows_the_model_and_the_router_does_not(cat, verdict):
    ready, planned = (plan(calls("cat"), each, iris(empty())) for each in (trained(), cat))

    assert (steps_ready(ready), steps_ready(planned)) == (("True", None), verdict)
    assert planned.children == ready.children


def test_both_kinds_are_named():
    planned = plan(calls("cat", "dog", "iris"), trained(ready="False"), trained("dog", "False"), iris(ready="False"))

    assert steps_ready(planned)[1].startswith("Waiting for InferenceService iris and TrainedModels cat, dog to be")


def test_a_model_without_its_parent_leaves_the_router_running():
    planned = plan(calls("cat"), trained(), live(graph(), "{}"))

    assert (planned.children, planned.kept) == ([], {(DEPLOYMENT, "chain")})
    assert "InferenceService iris, the parent of TrainedModel cat," in steps_ready(planned)[1]


def test_a_protected_parents_one_grant_serves_each_of_its_models():
    ungranted, granted = (
        plan(calls("cat", "dog"), trained(), trained("dog"), protected_iris(names) | {"spec": empty()})
        for names in ("", "chain")
    )

    assert "salver keys create isvc/iris --graph chain" in steps_ready(ungranted)[1]
    assert steps_ready(granted) == ("True", None)
    [volume] = workload(granted)["spec"]["template"]["spec"]["volumes"]
    assert [(each["secret"]["name"], each["secret"]["items"]) for each in volume["projected"]["sources"]] == [
        ("team", [{"key": "graph.chain", "path": name}]) for name in ("cat", "dog")
    ]


def test_a_preview_works_out_the_address_of_a_new_parent():
    new = [each | {"status": {}} for each in (trained(), iris(empty()))]

    planned = plan(calls("cat"), *new, *manifests.runtimes(), assume_ready=True)

    assert urls(planned) == ["http://iris-predictor.team.svc.cluster.local/v1/models/cat:predict"]
    assert planned.failures == []


def test_models_are_read_by_key_and_only_where_no_service_has_the_name():
    class Recording(StaticView):
        def lookup(self, kind, index, value):
            read.extend([(index, value)] if kind == TRAINED_MODEL else [])
            return super().lookup(kind, index, value)

    read, world = [], World()
    view = Recording(ClusterInfo(world.config, world.now), [trained(), iris(empty())])

    plan_graph(stored(calls("cat", "iris")), view)

    assert read == [("key", "team/cat")]
