"""What the console makes of statuses and samples, without a cluster."""

import pytest

from salver.console.overview import overview
from salver.console.placement import running_sources
from salver.console.points import Measures, measure
from salver.local.home import FORMAT, Settings
from salver.local.model_files import model_url
from salver.top.sampling import Sample
from serving.access.reports import Counts
from tests.access.test_top import series
from tests.console.pods import READY, pod, split, trained_model
from tests.harness.manager import sklearn_service

A, B = pod("a"), pod("b")


def counts(process, clock, ok=0):
    return Counts(process, clock, [series(ok=ok)])


RATES = {
    "pods add up": ([(A, counts("a", 8)), (B, counts("b", 8))], [(A, counts("a", 10, 8)), (B, counts("b", 10, 2))], 5),
    "no requests": ([(A, counts("a", 8)), (B, counts("b", 8))], [(A, counts("a", 10)), (B, counts("b", 10))], 0),
    "a restart is no spike": (
        [(A, counts("a", 8, 9000)), (B, counts("b", 8))],
        [(A, counts("new", 1, 4)), (B, counts("b", 10))],
        2,
    ),
    "a pod that cannot be read is no fall": ([(A, counts("a", 8)), (B, counts("b", 8))], [(A, counts("a", 10))], None),
    "nor is it a spike when it can": ([(A, counts("a", 8))], [(A, counts("a", 10)), (B, counts("b", 10, 9000))], None),
    "none can be read": ([], [], None),
}


@pytest.mark.parametrize(("earlier", "later", "rate"), RATES.values(), ids=list(RATES))
def test_a_rate_is_right_or_absent(earlier, later, rate):
    [measures] = measure([A, B], Sample(0, earlier), Sample(2, later), None).values()

    assert (measures.pods, measures.rate) == (2, rate)


@pytest.mark.parametrize("earlier", [None, Sample(-600, [(A, counts("a", 8))])], ids=["first", "after a pause"])
def test_a_sample_with_none_just_before_it_has_only_replicas(earlier):
    pods = [A, pod("starting", ready=False), pod("crashed", revision="canary", ready=False)]

    assert measure(pods, earlier, Sample(2, [(A, counts("a", 610, 9000))]), None) == {
        "iris-predictor": Measures(pods=1),
        "canary": Measures(pods=0),
    }


def test_errors_are_shares_of_the_requests():
    later = Counts("a", 1, [series(ok=10, server_error=1, timeout=1, client_error=3, limited=5)])

    [measures] = measure([A], Sample(0), Sample(2, [(A, later)]), None).values()

    assert (measures.rate, measures.failed, measures.rejected, measures.p50) == (10, 0.1, 0.4, pytest.approx(0.0075))


def test_the_source_is_that_of_the_pods_that_serve():
    def deployment(revision, source):
        return {"spec": {"template": pod("", revision=revision, source=source)}}

    pods = [pod("old", source="https://me:hunter2@host/v1"), pod("stalled", source="s3://v2", ready=False)]

    assert running_sources(pods, [deployment("iris-predictor", "s3://v2"), deployment("asleep", "s3://v3")]) == {
        "iris-predictor": ["https://[hidden]@host/v1"],
        "asleep": ["s3://v3"],
    }


def test_a_local_models_source_is_its_path(tmp_path):
    settings, other = (Settings(FORMAT, id="test", signing_key=key) for key in ("ours", "theirs"))
    folder, file = tmp_path / "a model #1?v=2", tmp_path / "packed.tar"
    folder.mkdir()
    file.touch()

    def shown(uri):
        model = trained_model("cat", "zoo")
        model["metadata"] |= {"namespace": "default", "resourceVersion": "1"}
        model["spec"]["model"]["storageUri"] = uri
        return overview([], [model], [], local=settings)[0]["source"]

    assert [shown(model_url(path, "v1", settings)) for path in (folder, file)] == [f"file://{folder}", f"file://{file}"]
    for uri in ("s3://bucket/a/b", model_url(file, "v1", other)):
        assert shown(uri) == uri


def condition(type_, status, reason):
    return {"type": type_, "status": status, "reason": reason}


WARNINGS = {
    "a canary that runs": (split("iris", 20, condition("RolledOut", "Unknown", "Progressing")), None),
    "one that fails": (split("iris", 0, condition("RolledOut", "Unknown", "CanaryNotReady")), "CanaryNotReady"),
    "a rollback": (split("iris", 0, condition("RolledOut", "False", "RolledBack")), "RolledBack"),
    "a named one that fails": (split("iris", 0, condition("CanaryPredictorReady", "False", "NotUp")), "NotUp"),
    "a named one that was aborted": (READY | {"annotations": {"salver.dev/predictor-aborted": "1234"}}, "Aborted"),
    "routes that cannot split": (split("iris", 0, condition("TrafficSplit", "False", "NotEnabled")), "NotEnabled"),
}


@pytest.mark.parametrize(("status", "reason"), WARNINGS.values(), ids=list(WARNINGS))
def test_a_ready_service_warns_of_its_rollout(status, reason):
    service = sklearn_service("iris")
    service["metadata"] |= {"namespace": "default", "resourceVersion": "1"}

    [entry] = overview([service | {"status": status}], [], [])

    assert (entry["state"], entry["warning"] and entry["warning"]["reason"]) == ("ok", reason)
