"""The rules by which benchmarks read their arguments, judge answers and print figures."""

import gzip
import json
import sys

import pytest
from click.testing import CliRunner

from benchmarks import first_prediction, model_server, router
from benchmarks.harness import peers
from benchmarks.harness.audit import AuditLog, Calls
from benchmarks.harness.failure import Failure
from benchmarks.harness.installation import read_stock, salvers_own
from benchmarks.harness.load import Summary, check_run, parse_summary
from benchmarks.harness.local_cluster import check_predictions
from benchmarks.harness.models import traffic_for
from benchmarks.harness.program import CHECKOUT, Program
from benchmarks.harness.services import check_services
from benchmarks.harness.tables import Figure, cell, comparison


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=list(table))


CELLS = {
    "times share the unit of the shortest": ([Figure(47e-6, "s"), Figure(2.42e-3, "s")], "47 / 2,420 µs"),
    "three digits are kept": ([Figure(15.678, "s")], "15.7 s"),
    "a count is exact": ([Figure(0), Figure(2014)], "0 / 2,014"),
    "a rate has its unit in the heading": ([Figure(99.96, "/s")], "100"),
}


@cases(("figures", "text"), CELLS)
def test_cell(figures, text):
    assert cell(*figures) == text


def test_the_ratio_is_to_the_best_peer():
    rows = {
        "Rate": [Figure(value, "/s") for value in (100, 50, 400)],
        "Memory": [Figure(value, "MiB") for value in (100, 50, 400)],
        "Writes": [Figure(0), Figure(0), Figure(7)],
    }
    assert comparison(["Salver", "A", "B"], rows).splitlines() == [
        "| | Salver | A | B | Ratio |",
        "|---|---|---|---|---|",
        "| Rate | 100 | 50 | 400 | 0.25 |",
        "| Memory | 100 MiB | 50 MiB | 400 MiB | 2 |",
        "| Writes | 0 | 0 | 7 | |",
    ]


def test_a_peer_is_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "router").touch(mode=0o700)
    assert peers.parse_peer("A", "./router -x 'a b'") == peers.Contender("A", (str(tmp_path / "router"), "-x", "a b"))
    with pytest.raises(Failure, match="there is no program"):
        peers.parse_peer("A", "./manager")


@pytest.mark.parametrize("benchmark", [router, model_server])
def test_a_missing_wrk_is_named(benchmark, tmp_path):
    result = CliRunner().invoke(benchmark.main, env={"PATH": str(tmp_path)})
    assert (result.exit_code, "needs wrk" in result.output) == (1, True)


def test_a_program_that_exits_is_quoted(tmp_path):
    with (
        Program("the peer", [sys.executable, "-c", "exit('no such flag')"], tmp_path) as program,
        pytest.raises(Failure, match=r"(?s)the peer exited with code 1.*no such flag"),
    ):
        program.wait_until(lambda: False)


def test_wrks_summary_is_its_last_line():
    line = '{"requests": 5, "microseconds": 1000, "p99": 30, "refused": 0, "unanswered": 1}'
    assert parse_summary(f"Running 1s test\n{line}\n") == Summary(5, 1000, 30, 0, 1)
    with pytest.raises(Failure, match="unable to connect"):
        parse_summary("unable to connect to 127.0.0.1:8080\n")


SEQUENCE = router.WORKLOADS["sequence"].traffic()
BAD_RUNS = {
    "one wrong answer among right ones": (0, 0, [*SEQUENCE.requests, b"{}"], "wrong answer"),
    "an answer that is not JSON": (0, 0, [b"<html>"], "wrong answer"),
    "refusals": (2, 0, SEQUENCE.requests, "refused 2"),
    "lost connections": (0, 3, SEQUENCE.requests, "3 unanswered"),
    "silence": (0, 0, [], "answered nothing"),
}


@cases(("refused", "unanswered", "answers", "message"), BAD_RUNS)
def test_a_bad_run_gives_no_figure(refused, unanswered, answers, message):
    with pytest.raises(Failure, match=message):
        check_run("A", Summary(9, 1000, 30, refused, unanswered), answers, SEQUENCE)


def test_an_ensemble_must_give_each_steps_answer():
    traffic = router.WORKLOADS["ensemble"].traffic()
    request = json.loads(traffic.requests[0])
    assert traffic.answered(json.dumps(dict.fromkeys(("s2", "s1", "s0"), request)).encode()) == 0
    assert traffic.answered(json.dumps(dict.fromkeys(("s0", "s1"), request)).encode()) is None


class FirstColumn:
    def predict(self, table):
        return table[:, 0]


PREDICTIONS = {
    "its own": ("3", lambda right: right, 3),
    "as a column": ("3", lambda right: [[each] for each in right], 3),
    "another request's": ("4", lambda right: right, None),
    "an unknown id": ("x", lambda right: right, None),
    "a little off": ("3", lambda right: [each + 0.001 for each in right], None),
    "a row short": ("3", lambda right: right[:1], None),
    "not numbers": ("3", lambda right: ["a", "b"], None),
}


@cases(("request_id", "change", "index"), PREDICTIONS)
def test_a_prediction_must_be_the_librarys(request_id, change, index):
    traffic = traffic_for(FirstColumn(), rows=2, callers=1)
    [tensor] = json.loads(traffic.requests[3])["inputs"]
    right = tensor["data"][:: tensor["shape"][1]]
    assert traffic.answered(json.dumps({"id": request_id, "outputs": [{"data": change(right)}]}).encode()) == index


@pytest.mark.parametrize("answer", ['{"predictions": [0, 1]}', '{"error": "no"}', "[]", "Bad Gateway"])
def test_wrong_predictions_are_refused(answer):
    with pytest.raises(Failure, match="should be"):
        check_predictions(answer, [1, 0])


def made(ready="True", uri="s3://models/a", app="a"):
    pod = {"metadata": {"labels": {"app": "a"}, "annotations": {"source": uri}}}
    conditions = [{"type": "Ready", "status": ready}]
    return [
        {"kind": "InferenceService", "metadata": {"name": "a"}, "status": {"conditions": conditions}},
        {"kind": "Deployment", "metadata": {"name": "a-predictor"}, "spec": {"template": pod}},
        {"kind": "Service", "metadata": {"name": "a-predictor"}, "spec": {"selector": {"app": app}}},
    ]


BAD_SERVICES = {
    "not Ready": (made(ready="False"), "no longer Ready"),
    "no children": (made()[:1], "without a Deployment"),
    "another model": (made(uri="s3://models/ab"), "without a Deployment"),
    "other pods": (made(app="b"), "without a Service"),
}


@cases(("objects", "message"), BAD_SERVICES)
def test_a_ready_service_must_have_its_children(objects, message):
    check_services(["a"], made())
    with pytest.raises(Failure, match=message):
        check_services(["a"], objects)


def test_each_call_is_counted_once_but_for_watches_and_leases(tmp_path):
    audit = AuditLog(tmp_path, "manager")
    calls = [("get", "pods"), ("watch", "pods"), ("update", "leases"), ("patch", "pods"), ("create", "events")]
    text = "".join(json.dumps({"verb": verb, "objectRef": {"resource": kind}}) + "\n" for verb, kind in calls)
    (tmp_path / "audit.log").write_text(text[:-9])
    assert audit.new_calls() == Calls(total=2, writes=1)
    (tmp_path / "audit.log").write_text(text)
    assert audit.new_calls() == Calls(total=1, writes=1)


def stock(folder, crds="", others=""):
    """Objects with the names of KServe's, and one CRD and one kind that the benchmark has no use for."""
    own = salvers_own()
    names = [*own.crds, {"kind": "CustomResourceDefinition", "metadata": {"name": "llm"}}]
    config_map = own.config_map | {"data": {"_example": "#", "deploy": '{"defaultDeploymentMode": "Serverless"}'}}
    rest = [config_map, *own.webhooks, *own.runtimes, {"kind": "Deployment", "metadata": {"name": "manager"}}]
    for path in (crds, others):
        (folder / path).mkdir(parents=True, exist_ok=True)
    stubs = [{"kind": crd["kind"], "metadata": crd["metadata"]} for crd in names]
    (folder / crds / "crds.json.gz").write_bytes(gzip.compress(json.dumps(stubs).encode()))
    (folder / others / "kserve.yaml").write_text("\n---\n".join(map(json.dumps, rest)))
    return folder


@pytest.mark.parametrize("layout", [(), ("config/crd/full", "config/webhook")], ids=["a folder", "a checkout"])
def test_stock_gives_what_the_manager_needs(tmp_path, layout):
    found, own = read_stock([stock(tmp_path, *layout)]), salvers_own()
    assert found.crds == [{"kind": crd["kind"], "metadata": crd["metadata"]} for crd in own.crds]
    assert found.config_map["data"] == {"deploy": '{"defaultDeploymentMode": "Standard"}'}
    assert (found.webhooks, found.runtimes) == (own.webhooks, own.runtimes)


def test_stock_is_never_topped_up_with_salvers_objects(tmp_path):
    with pytest.raises(Failure, match="--stock lacks ConfigMap inferenceservice-config"):
        read_stock([stock(tmp_path) / "crds.json.gz"])


def test_the_cold_run_takes_its_command_from_the_readme():
    readme = "Run `salver up` so:\n\n$ uv run --no-dev salver up a.yaml  # once\n$ uv run salver up b.yaml\n"
    assert first_prediction.first_command(readme) == (["uv", "run", "--no-dev", "salver"], ["up", "a.yaml"])
    _, arguments = first_prediction.first_command((CHECKOUT / "README.md").read_text())
    assert arguments == ["up", "examples/models/iris/model.joblib"]


def test_the_cold_run_has_no_cache_and_no_environment(tmp_path):
    env = {"VIRTUAL_ENV": "/v", "PATH": "/v/bin:/bin", "UV_CACHE_DIR": "/warm", "UV_INDEX": "mirror"}
    caches = {name: str(tmp_path / name.lower()) for name in ("UV_CACHE_DIR", "RATTLER_CACHE_DIR", "XDG_CACHE_HOME")}
    assert first_prediction.newcomers_environment(env, tmp_path) == {"PATH": "/bin", "UV_INDEX": "mirror", **caches}
