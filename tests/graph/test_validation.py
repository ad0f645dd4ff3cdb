import pytest

from graph.api import InferenceGraph
from graph.validation import missing_services, validate_graph
from tests.harness.graphs import call, graph, node

ROOT_STEP = "spec.nodes[root].steps[0]"


def verdict(manifest, stored=None):
    problems = validate_graph(InferenceGraph.parse(manifest), stored and InferenceGraph.parse(stored))
    return [("warning" if problem.warning else "error", str(problem)) for problem in problems]


def nested(levels, router_type="Sequence", width=1):
    nodes = {f"n{n}": node(router_type, *[{"nodeName": f"n{n + 1}"}] * width) for n in range(2, levels)}
    return graph(node("Sequence", {"nodeName": "n2"}), **nodes, **{f"n{levels}": node("Sequence", call())})


ACCEPTED = {
    "one step": graph(),
    "a weight of zero": graph(node("Splitter", call(weight=100), call(weight=0))),
    "a default branch": graph(node("Switch", call(condition="instances.#(intval>10)"), call(condition="@this"))),
    "a node used twice": graph(node("Ensemble", {"nodeName": "a"}, {"nodeName": "a"}), a=node("Sequence", call())),
    "an Ensemble step named for its own index": graph(node("Ensemble", call(), call(name="1"))),
    "the deepest nesting": nested(32),
    "branches, of which one is taken": graph(
        node("Splitter", {"nodeName": "a", "weight": 50}, {"nodeName": "a", "weight": 50}),
        a=node("Ensemble", *[call()] * 1000),
    ),
    "options": graph(
        node("Sequence", call(name="slow"), {"serviceName": "iris"}),
        annotations={"salver.dev/step-timeout": "1s, slow=1m", "salver.dev/step-retries": "iris=2"},
    ),
}


@pytest.mark.parametrize("manifest", ACCEPTED.values(), ids=list(ACCEPTED))
def test_accepted_in_silence(manifest):
    assert verdict(manifest) == []


REFUSED = {
    "a name that starts with a digit": (graph(name="1st"), "metadata.name: '1st' cannot name a Service"),
    "a name too long for a label": (graph(name="a" * 64), "metadata.name"),
    "no spec": ({"metadata": {"name": "a"}}, "spec.nodes: there is no node named root"),
    "a repeated step name": (graph(node("Sequence", call(name="x"), call(name="x"))), "more than one step is named x"),
    "no target": (graph(node("Sequence", {"name": "x"})), f"{ROOT_STEP}: the step has no target"),
    "two targets": (graph(node("Sequence", call(serviceName="a"))), "the step has serviceName and serviceUrl"),
    "no weight": (graph(node("Splitter", call(), call(weight=100))), f"{ROOT_STEP}.weight"),
    "weights short of 100": (graph(node("Splitter", call(weight=50), call(weight=49))), "add up to 99"),
    "a negative weight": (graph(node("Splitter", call(weight=-10), call(weight=110))), "-10 is negative"),
    "an empty node": (graph(node("Sequence")), "spec.nodes[root].steps: the node has no steps"),
    "a node that calls itself": (graph(node("Sequence", {"nodeName": "root"})), "for ever: root -> root"),
    "a longer cycle": (
        graph(
            node("Sequence", {"nodeName": "b"}),
            b=node("Sequence", {"nodeName": "a"}),
            a=node("Sequence", {"nodeName": "root"}),
        ),
        "for ever: a -> root -> b -> a",
    ),
    "a misspelt node": (
        graph(node("Sequence", {"nodeName": "scorse"}, {"nodeName": "scores"}), scores=node("Sequence", call())),
        f"{ROOT_STEP}.nodeName: there is no node named scorse; did you mean scores?",
    ),
    "an Ensemble key used twice": (graph(node("Ensemble", call(name="1"), call())), "index 1 has the same key"),
    "a URL without a scheme": (graph(node("Sequence", {"serviceUrl": "iris/v1"})), "not an HTTP URL"),
    "a URL that does not parse": (graph(node("Sequence", {"serviceUrl": "http://[iris"})), "not an HTTP URL"),
    "nesting past the limit": (nested(33), "nested more than 32 deep"),
    "calls that double at each level": (nested(30, "Ensemble", 2), "more than 1000 calls"),
    "too many nodes": (nested(5000), "more than 500 nodes"),
    "a timeout without a unit": (graph(annotations={"salver.dev/step-timeout": "5"}), "not a positive duration"),
    "too many retries": (graph(annotations={"salver.dev/step-retries": "11"}), "not a count from 0 to 10"),
    "a bad idle timeout": (graph(annotations={"salver.dev/idle-timeout": "soon"}), "not a duration"),
    "two defaults": (graph(annotations={"salver.dev/step-retries": "1,2"}), "two values for every step"),
    "a boolean that is none": (graph(annotations={"salver.dev/server-timing": "on"}), "not a switch"),
}


@pytest.mark.parametrize(("manifest", "words"), REFUSED.values(), ids=list(REFUSED))
def test_refused(manifest, words):
    [(severity, text)] = verdict(manifest)
    assert severity == "error"
    assert words in text


WARNED = {
    "an unreachable node": (graph(spare=node("Sequence", call())), "spec.nodes[spare]: no step leads here"),
    "a condition that does not parse": (graph(node("Switch", call(condition="a.#(b>1"))), "does not parse"),
    "&& inside a query": (graph(node("Switch", call(condition="a.#(b>1 && b<3)"))), "needs Salver's router"),
    "&& between queries": (graph(node("Switch", call(condition="a.#(b>1) && a.#(b<3)"))), "which is ignored"),
    "a branch to an unknown node": (graph(node("Switch", {"nodeName": "x", "condition": "a"})), "this branch fail"),
    "braces": (graph(node("Switch", call(condition="{ .input.userId == 1 }"))), "is always true"),
    "a branch without a condition": (graph(node("Switch", call())), "never takes a step without a condition"),
    "a condition on a first step": (graph(node("Sequence", call(condition="a"))), "its first step has none"),
    "a weight outside a Splitter": (graph(node("Ensemble", call(weight=5))), "Ensemble ignores this field"),
    "misspelt data": (graph(node("Sequence", call(), call(data="$respons"))), "neither $request nor $response"),
    "a password": (graph(node("Sequence", {"serviceUrl": "http://me:hunter2@a/"})), "its credentials can be read"),
    "a misspelt option": (graph(annotations={"salver.dev/step-retry": "1"}), "did you mean salver.dev/step-retries?"),
    "an option for no step": (
        graph(node("Sequence", call(name="fraud")), annotations={"salver.dev/step-retries": "fruad=1"}),
        "did you mean fraud?",
    ),
}


@pytest.mark.parametrize(("manifest", "words"), WARNED.values(), ids=list(WARNED))
def test_warned(manifest, words):
    [(severity, text)] = verdict(manifest)
    assert severity == "warning"
    assert words in text
    assert "hunter2" not in text


def test_an_update_is_refused_only_for_what_it_introduces():
    stored = graph(node("Sequence", {"nodeName": "gone"}))
    moved = graph(node("Sequence", call(), {"nodeName": "gone"}))
    worse = graph(node("Sequence", {"nodeName": "gone"}, {"nodeName": "lost"}))

    assert [severity for severity, _ in verdict(moved, stored)] == ["warning"]
    assert [severity for severity, _ in verdict(worse, stored)] == ["warning", "error"]


def test_a_recorded_mode_cannot_change():
    def asking(mode):
        return graph(annotations={"serving.kserve.io/deploymentMode": mode})

    stored = graph() | {"status": {"deploymentMode": "Standard"}}

    assert verdict(asking("RawDeployment"), stored) == []
    assert verdict(asking("Knative"), graph()) == []
    assert [severity for severity, _ in verdict(asking("Knative"), stored)] == ["error"]


def test_missing_services_are_named():
    parsed = InferenceGraph.parse(graph(node("Sequence", {"serviceName": "irsi"}, {"serviceName": "iris"})))

    assert [str(problem) for problem in missing_services(parsed, {"iris"})] == [
        f"{ROOT_STEP}.serviceName: there is no InferenceService or TrainedModel irsi; did you mean iris?"
    ]
