"""What `salver why` says of models that load on demand, and of those that a pod holds back."""

import json
from dataclasses import replace

import msgspec
import pytest
from aiohttp import web

from salver.top.sampling import Sample
from salver.why.explain import explain
from serving.access.reports import Counts
from serving.kube.objects import Key
from tests.harness.api_proxy import ThreadedApiProxy
from tests.harness.commands import run_salver
from tests.harness.manager import sklearn_service
from tests.harness.viewers import SERVING, WORKLOADS, viewer
from tests.why.caches import cached, on_demand_pod, report
from tests.why.test_links import READY, condition, model, printed, service

ON_DEMAND = {"salver.dev/model-loading": "on-demand"}
LOADS = condition("Loaded", "True", "OnDemand", "It loads on demand.")
CROWDED = condition("WorkingSetFits", "False", "NoRoom", "The manager's words.")


def caches(unread=(), **reports):
    read = [(on_demand_pod(name), each) for name, each in reports.items()]
    return Sample(0, read, {Key("team", name): "no answer" for name in unread})


def parent(*conditions, reports=None):
    return service(conditions=[*READY, *conditions], annotations=ON_DEMAND, caches=reports)


def served(loaded=LOADS, *, of=None, reports=None):
    facts = model(loaded, parent=of or parent())
    facts.status["conditions"][0] = condition("Ready", "True")
    return replace(facts, caches=reports)


def not_loaded(reason, of=None):
    return model(condition("Loaded", "False", reason, "The manager's words."), parent=of)


def link_named(name, facts):
    return next((link.state, link.summary) for link in explain(facts).links if link.name == name)


CAUSES = {
    "no room beside the others": (not_loaded("NoRoom"), "load", "broken", "model-loading: on-demand"),
    "no room even on demand": (not_loaded("NoRoom", parent()), "load", "broken", "min-copies keeps loaded"),
    "a model that ended the server": (not_loaded("CrashedServer"), "load", "broken", "a new storageUri"),
    "a check that is to come": (not_loaded("Checking", parent()), "download", "waiting", "as a check"),
    "copies that are not kept": (
        served(condition("Loaded", "True", "NotKept", "The manager's words.")),
        *("copies", "waiting", "Lower salver.dev/min-copies"),
    ),
    "a Ready service that refuses requests": (parent(CROWDED), "room", "broken", "iris more replicas"),
    "a model of that service": (served(of=parent(CROWDED)), "room", "waiting", "iris more replicas"),
}


@pytest.mark.parametrize(("facts", "link", "state", "words"), CAUSES.values(), ids=list(CAUSES))
def test_the_cause(facts, link, state, words):
    cause = explain(facts).root_cause

    assert (cause.name, cause.state) == (link, state)
    assert [each.text for each in cause.evidence] == ["The manager's words."]
    assert words in printed(facts)


PLACES = {
    "in memory": (
        caches(b=report(models=[cached(hits=1, misses=0, is_kept=True)]), a=report(models=[cached()]), c=report()),
        "ok",
        "In memory on pod a: 10 hits, 1 miss, last loaded in 42ms.\n"
        "Kept in memory on pod b: 1 hit, 0 misses, last loaded in 42ms.",
    ),
    "loading": (caches(a=report(models=[cached(place="loading")])), "ok", "Loading on pod a."),
    "on its home's disk": (
        caches(a=report(), b=report(models=[cached(place="disk")], is_home=True)),
        *("ok", "Not loaded. The next request loads it on pod b, from its disk."),
    ),
    "on another pod's disk": (
        caches(a=report(models=[cached(place="disk")]), b=report(models=[cached("dog")], is_home=True)),
        *("ok", "Not loaded. The next request loads it on pod b."),
    ),
    "pods that disagree": (
        caches(a=report(is_home=True), b=report(is_home=True)),
        *("ok", "Not loaded. The next request loads it on one of the pods a, b."),
    ),
    "a silent pod may have it": (caches(["b"], a=report()), "unseen", "Not loaded on the pods that could be read."),
    "no pod answers": (caches(["a"]), "unseen", "No pod's report could be read."),
    "a parent that sleeps": (caches(), "ok", "Not loaded, as its parent has no Ready pod."),
    "pods that may not be listed": (None, "unseen", "The pods' reports may not be read."),
}


@pytest.mark.parametrize(("reports", "state", "summary"), PLACES.values(), ids=list(PLACES))
def test_where_a_model_is(reports, state, summary):
    facts = served(reports=reports)

    assert link_named("place", facts) == (state, summary)
    assert explain(facts).culprit is None


def test_a_parent_adds_its_pods_up():
    first = report(hits=90, misses=5, loads=3, load_seconds=0.1, download_seconds=0.1, evictions=2)
    facts = parent(reports=caches(["c"], a=first, b=report(misses=5, loads=1)))

    assert link_named("models", facts) == (
        "ok",
        "10000 listed, 624 in memory on 2 pods of 3.\nSince they started: 90% hits, 50ms a load, 2 evictions.",
    )


def test_why_and_top_ask_the_pod_proxy(api_server, kube, tmp_path):
    def create(resource, **status):
        resource["metadata"]["namespace"] = kube.namespace
        kube.create(resource)
        kube.patch(resource["kind"], resource["metadata"]["name"], {"status": status}, subresource="status")

    def answer(request):
        if request.path.endswith("/a:9480/proxy/salver/v1/cache"):
            return web.Response(body=msgspec.json.encode(report(models=[cached(request.query["model"])])))
        if request.path.endswith("/a:9480/proxy/salver/v1/counts"):
            return web.Response(body=msgspec.json.encode(Counts("a", 10, [])))
        return None

    def run(command, kubeconfig, *flags):
        result = run_salver(command, "tm/cat", "-n", kube.namespace, "--kubeconfig", kubeconfig, "-ojson", *flags)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    create(sklearn_service("customers", annotations=ON_DEMAND), conditions=list(READY))
    cat = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "TrainedModel", "metadata": {"name": "cat"}}
    files = {"framework": "sklearn", "memory": "1Mi", "storageUri": "s3://models/cat"}
    create(cat | {"spec": {"inferenceService": "customers", "model": files}}, conditions=[READY[0], LOADS])
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "agent", "image": "agent"}]}}
    create(pod | on_demand_pod("a"), phase="Running", conditions=[READY[0]])
    account = viewer(kube, "viewer", (*SERVING, *WORKLOADS))

    with ThreadedApiProxy(api_server, tmp_path) as proxy:
        proxy.refuse = answer
        assert "In memory on pod a: 10 hits" in json.dumps(run("why", proxy.kubeconfig))
        assert [row["place"] for row in run("top", proxy.kubeconfig, "--interval=0.1")["places"]] == ["memory"]
    assert run("why", api_server.kubeconfig_for(kube.namespace, account))["unseen"] == ["pods/proxy"]
