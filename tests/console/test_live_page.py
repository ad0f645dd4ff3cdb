"""The console in Chromium, behind a proxy that stands in for the pods' reports and can take the API server away."""

import re
from itertools import count

import msgspec
import pytest
from aiohttp import web

from serving.access.reports import Counts
from tests.access.test_top import series
from tests.console.pods import READY, pod, split, trained_model
from tests.harness.api_proxy import ThreadedApiProxy, refusal
from tests.harness.browser import expect
from tests.harness.console import run_console
from tests.harness.manager import sklearn_service
from tests.why.caches import cached, report

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def reports():
    """By pod and page, what its report port gives at each reading."""
    return {}


@pytest.fixture(scope="module")
def console(server, reports, tmp_path_factory):
    def answer(request):
        if not (asked := re.search(r"/pods/(.+):9480/proxy/salver/v1/(\w+)", request.path)):
            return None
        content = next(reports.get(asked.groups(), iter(())), None)
        return web.Response(body=msgspec.json.encode(content)) if content else refusal(404)

    with ThreadedApiProxy(server, tmp_path_factory.mktemp("proxy")) as proxy:
        proxy.refuse = answer
        with run_console(proxy.kubeconfig, "-n", "default") as url:
            yield url


@pytest.fixture
def start(put):
    return lambda *pods: [put(each, each["status"]) for each in pods]


def test_a_canary_is_charted_beside_its_stable_revision(console, page, put, start, reports):
    put(sklearn_service("iris", annotations={"salver.dev/metrics": "true"}), split("iris", 20))
    start(pod("stable", source="s3://v1"), pod("canary", revision="iris-predictor-new", source="s3://v2"))
    reports["stable", "counts"] = (Counts("a", 100 + n, [series(ok=80 * n)]) for n in count())
    reports["canary", "counts"] = (Counts("b", 100 + n, [series(ok=15 * n, server_error=5 * n)]) for n in count())

    page.goto(f"{console}#InferenceService/default/iris")

    stable, canary = ["80%", "1", "80", "0%", "7.5 ms", "10 ms"], ["20%", "1", "20", "25%", "7.5 ms", "10 ms"]
    expect(page.locator(".revisions td")).to_have_text(
        ["iris-predictorstables3://v1", *stable, "iris-predictor-newcanarys3://v2", *canary]
    )
    expect(page.get_by_role("img", name="Errors.")).to_have_accessible_name(re.compile(r"\(canary\), 5xx: 25% now"))
    expect(page.locator("#list [aria-current] .note")).to_have_text("80 / 20")


def test_a_line_breaks_at_a_gap_and_at_a_pause(console, page):
    page.goto(console)

    drawn = page.evaluate("""async () => {
        const { chart } = await import("/static/chart.js");
        const values = [[0, 4], [10, 2], [20, null], [30, 0], [40, 0], [100, 4]];
        const settings = { format: String, leastTop: 1, from: 0, to: 100, longestStep: 15 };
        return chart({ ...settings, lines: [{ values }] }).querySelector(".line").getAttribute("d");
    }""")

    assert drawn.replace(".00", "") == "M0 0L10 50M30 100L40 100M100 0h0"


def test_a_service_that_counts_nothing_says_how_to_start_and_charts_its_replicas(console, page, put, start):
    put(sklearn_service("plain"))
    start(*(pod(name, "plain", "plain-predictor", labels={}) for name in ("plain-a", "plain-b")))

    page.goto(f"{console}#InferenceService/default/plain")

    expect(page.locator(".chart-note")).to_contain_text('Give it the annotation salver.dev/metrics: "true"')
    expect(page.get_by_role("img", name="Requests.")).to_have_accessible_name("Requests. Not counted")
    expect(page.get_by_role("img", name="Replicas.")).to_have_accessible_name(re.compile("Ready pods: 2 now"))


def test_an_aborted_canary_warns_and_shows_the_source_that_serves(console, page, put, start):
    service = sklearn_service("undone")
    service["spec"]["predictor"]["model"]["storageUri"] = "s3://v2"
    aborted = {"type": "RolledOut", "status": "False", "reason": "Aborted", "message": "Revision new was aborted."}
    put(service, split("undone", 0, aborted))
    start(pod("undone-a", "undone", "undone-predictor", source="s3://v1", labels={}))

    page.goto(f"{console}#InferenceService/default/undone")

    expect(page.locator("#list [aria-current] .note")).to_have_text("Aborted")
    expect(page.locator("#list [aria-current]").get_by_role("img")).to_have_accessible_name("Warning")
    expect(page.locator(".heading dl div", has_text="s3:")).to_have_text(["Sources3://v1", "In the specs3://v2"])
    expect(page.locator(".cause")).to_contain_text("Revision new was aborted.")


def parent(name, **annotations):
    service = sklearn_service(name, annotations=annotations)
    service["spec"]["predictor"]["model"] = {"modelFormat": {"name": "sklearn"}}
    return service


def test_where_models_on_demand_are(console, page, put, start, reports):
    put(parent("lazy", **{"salver.dev/model-loading": "on-demand"}))
    for name in ("cat", "dog", "eel"):
        put(trained_model(name, "lazy"))
    held = {"lazy-aaaaa": [cached("cat"), cached("dog", "loading")], "lazy-bbbbb": [cached("cat")]}
    for name, models in held.items():
        start(pod(name, "lazy", "lazy-predictor", labels={"salver.dev/model-loading": "on-demand"}))
        reports[name, "cache"] = iter(lambda models=models: report(models=models), None)

    page.goto(f"{console}#InferenceService/default/lazy")
    expect(page.locator(".models td:last-child")).to_have_text(["aaaaabbbbb", "aaaaa (loading)", "none"])

    page.locator(".models a", has_text="dog").click()
    expect(page.locator(".pods li p")).to_have_text(["Loading", "Not loaded"])
    expect(page.get_by_label("Find models")).to_be_hidden()


def test_where_models_are_that_every_pod_loads(console, page, put, start):
    put(parent("eager", **{"salver.dev/metrics": "true"}))
    start(*(pod(f"eager-{end * 5}", "eager", "eager-predictor", ready=end != "c") for end in "abc"))
    models = {
        "all": ("True", "3 of 3 replicas"),
        "all-ready": ("True", "2 of 3 replicas"),
        "all-that-answer": ("True", "2 of 3 replicas; pod c does not answer"),
        "half": ("False", "1 of 3 replicas; pod b: no"),
        "none": ("False", "0 of 3 replicas; pod a: no"),
        "unsure": ("True", "1 of 3 replicas; pod b does not answer"),
    }
    for name, (status, message) in models.items():
        loaded = {"type": "Loaded", "status": status, "message": f"loaded on {message}"}
        put(trained_model(name, "eager"), {"conditions": [*READY["conditions"], loaded]})

    page.goto(f"{console}#InferenceService/default/eager")

    counted = [f"loaded on {copies} of 3 replicas" for copies in (1, 0, 1)]
    expect(page.locator(".models td:last-child")).to_have_text(["aaaaabbbbb"] * 3 + counted)
    expect(page.locator(".pods li > p:first-of-type")).to_have_text(["At least 3 in memory"] * 2 + ["Not Ready yet"])
    expect(page.locator(".chart-note")).to_contain_text([": 2 of 6.", "aaaaa cannot be read", "bbbbb cannot be read"])
    expect(page.locator(".chart-note", has_text="ccccc")).to_have_count(0)


def test_it_warns_through_an_outage_and_follows_the_cluster_to_another_port(server, page, put, tmp_path):
    put(sklearn_service("doomed"))
    put(sklearn_service("unopened"))
    first = ThreadedApiProxy(server, tmp_path).__enter__()
    with run_console(first.kubeconfig, "-n", "default") as url:
        try:
            page.goto(f"{url}#InferenceService/default/doomed")
            expect(page.locator("#connection")).to_have_text("Live")
        finally:
            first.__exit__()
        expect(page.locator("#connection")).to_have_text("Not current")
        expect(page.locator("#notices")).to_contain_text(re.compile("does not answer.*What is shown is out of date"))
        page.locator("#list a", has_text="unopened").click()
        expect(page.locator("#detail")).to_contain_text("Not known until the page is Live again.")
        server.kube.delete("InferenceService", "doomed")

        with ThreadedApiProxy(server, tmp_path):
            expect(page.locator("#connection")).to_have_text("Live")
            assert "doomed" not in page.inner_text("body")
