"""`salver top`: its arithmetic, and the command on a real API server whose pod proxy is stood in for."""

import json
from itertools import count

import msgspec
import pytest
from aiohttp import web

from salver.top.rates import compare
from salver.top.sampling import Sample
from serving.access.reports import OUTCOMES, Counts, Series, Tally
from serving.http.meter import BOUNDS
from tests.harness.api_proxy import ThreadedApiProxy
from tests.harness.commands import run_salver
from tests.harness.manager import sklearn_service
from tests.harness.viewers import viewer

IRIS = {"serving.kserve.io/inferenceservice": "iris", "component": "predictor", "app": "isvc.iris-predictor"}


def pod(name, labels=IRIS):
    metadata = {"name": name, "labels": {"salver.dev/access": "counts", **labels}}
    spec = {"containers": [{"name": "agent", "image": "agent"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def series(model="iris", caller="", within=0.01, in_flight=0, **outcomes):
    buckets = [outcomes.get("ok", 0) * (bound == within) for bound in (*BOUNDS, None)]
    return Series(model, caller, Tally([outcomes.get(each, 0) for each in OUTCOMES], buckets), in_flight)


def rates(earlier, later, by=None, model=None):
    rows = compare(Sample(0, earlier), Sample(2, later), by, model)
    return [(subject.name, subject.component, subject.part, row.rate) for subject, row in rows.items()]


PROCESSES = {
    "one process is timed by its own clock": (Counts("a", 10, [series(ok=100)]), Counts("a", 14, [series(ok=120)]), 5),
    "a series that is new": (Counts("a", 10, []), Counts("a", 12, [series(ok=20)]), 10),
    "a restart begins at zero": (Counts("a", 10, [series(ok=100)]), Counts("b", 1, [series(ok=6)]), 3),
    "the past of a pod that was not read is no spike": (None, Counts("a", 900, [series(ok=9000)]), 0),
    "a pod that nobody has called has a row": (Counts("a", 10, []), Counts("a", 12, []), 0),
}


@pytest.mark.parametrize(("earlier", "later", "rate"), PROCESSES.values(), ids=list(PROCESSES))
def test_a_rate(earlier, later, rate):
    assert rates([(pod("p"), earlier)] if earlier else [], [(pod("p"), later)]) == [("iris", "predictor", "", rate)]


def test_rows_keep_components_apart_and_put_the_busiest_first():
    def read(name, labels, *each):
        return pod(name, labels), Counts(name, 1, list(each))

    later = [
        read("graph", {"serving.kserve.io/inferencegraph": "chain", "app": "isvc.chain"}, series("", ok=2)),
        read("old", IRIS, series("cat", "transformer", ok=4), series("dog", "transformer", ok=8)),
        read("new", IRIS | {"serving.knative.dev/revision": "iris-00002"}, series("cat", "transformer", ok=2)),
        read("front", IRIS | {"component": "transformer", "app": "isvc.front"}, series("cat", "alice", ok=14)),
    ]

    assert rates([], later, "caller") == [
        ("iris", "predictor", "transformer", 7),
        ("iris", "transformer", "alice", 7),
        ("chain", "router", "", 1),
    ]
    assert [row[2:] for row in rates([], later, "revision")[:2]] == [("iris-predictor", 6), ("iris-00002", 1)]
    assert [row[2:] for row in rates([], later, "model")[:2]] == [("dog", 4), ("cat", 3)]
    assert rates([], later[1:3], model="cat") == [("iris", "predictor", "", 3)]


@pytest.fixture
def top(api_server, kube, tmp_path):
    """Takes, for each pod, a function from the number of the reading to its page."""
    with ThreadedApiProxy(api_server, tmp_path) as proxy:
        pages = {}

        def answer(request):
            page = pages.get(request.path)
            return web.Response(body=next(page)) if page else None

        def run(*flags, kubeconfig=proxy.kubeconfig, **pods):
            for name, page in pods.items():
                kube.create(pod(name))
                kube.patch("Pod", name, {"status": {"phase": "Running", "podIP": "127.0.0.1"}}, subresource="status")
                if page:
                    path = f"/api/v1/namespaces/{kube.namespace}/pods/{name}:9480/proxy/salver/v1/counts"
                    pages[path] = map(page, count(1))
            return run_salver("top", "--interval=0.1", "-n", kube.namespace, "--kubeconfig", kubeconfig, *flags)

        proxy.refuse = answer
        yield run


def busy(model="iris"):
    def page(n):
        each = series(model, in_flight=3, ok=100 * n, server_error=n, timeout=n, client_error=4 * n, limited=6 * n)
        return msgspec.json.encode(Counts("a", n, [each]))

    return page


def test_one_sample_through_the_pod_proxy(top):
    result = top(a=busy(), b=busy())

    assert [line.split() for line in result.stdout.splitlines()] == [
        "NAME COMPONENT PODS REQ/S 5XX 4XX REFUSED P50 P99 IN-FLIGHT TOTAL".split(),
        "iris predictor 2 224 4 8 12 7.5ms 10ms 6 448".split(),
    ]
    assert (result.exit_code, result.stderr) == (0, "")


def test_pods_that_cannot_be_read_are_named(top):
    other_version = msgspec.json.encode(Counts("a", 1, [Series("", "", Tally([1], [1]))]))

    result = top("-o", "json", good=busy(), html=lambda _: b"<html>", newer=lambda _: other_version, refused=None)

    printed = json.loads(result.stdout)
    assert [(row["pods"], row["outcomesPerSecond"]["limited"]) for row in printed["rows"]] == [(1, 6)]
    assert [each["pod"] for each in printed["unread"]] == ["html", "newer", "refused"]
    assert (result.exit_code, result.stderr.count("is left out")) == (0, 3)


def test_users_names_stay_text(top):
    name = "[red]\x1b[2J\x9b:smile:[/]"

    assert r"[red]\x1b[2J\x9b:smile:[/]" in top("--by=model", a=busy(name)).stdout
    printed = top("--by=model", "-o", "json").stdout
    assert (json.loads(printed)["rows"][0]["model"], printed.isascii()) == (name, True)


def test_a_missing_permission_is_named(top, api_server, kube):
    account = viewer(kube, "viewer", ("inferenceservices", "pods"))

    result = top(kubeconfig=api_server.kubeconfig_for(kube.namespace, account), a=None)

    assert (result.exit_code, '"resources": ["pods/proxy"], "verbs": ["get"]' in result.stderr) == (1, True)


def test_with_no_pod_it_says_why(top, kube):
    kube.create(sklearn_service("plain"))
    kube.create(sklearn_service("asleep", annotations={"salver.dev/metrics": "true"}))

    assert 'salver.dev/metrics: "true"' in top().stderr
    assert "does not count requests. Give it" in top("plain").stderr
    assert "may be asleep" in top("asleep").stderr
    assert "from 0.1 to 3600" in top("--interval=nan").stderr


def test_a_service_that_is_scaled_to_zero_has_a_row(top, kube):
    for name, annotations in (("iris-predictor", {"salver.dev/access": "counts"}), ("uncounted", {})):
        labels = IRIS | {"app": f"isvc.{name}"}
        template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod("")["spec"]}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
        metadata = {"name": name, "labels": labels}
        kube.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})

    result = top("--by=revision")

    assert [line.split() for line in result.stdout.splitlines()[1:]] == [
        ["iris", "predictor", "iris-predictor", "asleep", *"--------"]
    ]
    assert (result.exit_code, result.stderr) == (0, "")
    assert [row["asleep"] for row in json.loads(top("-o", "json", woken=busy()).stdout)["rows"]] == [False]
