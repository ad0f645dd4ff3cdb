import json
import logging
import sys

import pytest

from salver.manager.gates import Gate, gate_problems
from salver.manager.logs import Formatter
from salver.manager.options import Options
from salver.manager.settings import BadSettings, cluster_domain, load_settings
from serving.flags import Address
from serving.kube.controller import CURRENT_ATTEMPT, Attempt
from serving.kube.objects import Key

HEADER = "apiVersion: config.salver.dev/v1\nkind: Configuration\n"


@pytest.fixture
def load(tmp_path):
    def load_file(text, *flags, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_settings([f"--config={tmp_path / 'config.yaml'}", *flags], {})

    return load_file


def test_kserves_command_line_and_defaults():
    options = load_settings(
        ["--metrics-addr=127.0.0.1:8080", "-leader-elect", "--zap-log-level", "2"], {"TMPDIR": "/t"}
    )
    assert (options.metrics_addr, options.health_probe_addr) == (Address("127.0.0.1", 8080), Address("", 8081))
    assert (options.webhook_port, options.webhook_cert_dir) == (9443, "/t/k8s-webhook-server/serving-certs")
    assert options.leader_elect
    assert options.leader_elect_resource_namespace == "kserve"
    assert options.leader_elect_resource_name == "kserve-controller-manager-leader-lock"


@pytest.mark.parametrize(("text", "expected"), [("a,b,a", ("a", "b")), ("a,", ()), ("", ())])
def test_an_empty_namespace_means_all(text, expected):
    assert load_settings([f"--namespaces={text}"], {}).namespaces == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_sets_what_no_flag_does(load, encoding):
    text = f"""---\n{HEADER}
namespace: serving
webhook: {{port: 1, host: 127.0.0.1}}
metrics: {{bindAddress: "0"}}
leaderElection: {{leaderElect: true, leaseDuration: 1m30s}}
controller:
  groupKindConcurrency: {{InferenceService.serving.kserve.io: 20}}
health:
featureGates: {{TimeToReadyMetrics: false}}
---
"""
    options = load(text.replace("\n", "\r\n"), "--webhook-port", "9443", encoding=encoding)
    assert (options.webhook_host, options.webhook_port, options.metrics_addr) == ("127.0.0.1", 9443, None)
    assert (options.leader_elect_lease_duration, options.leader_elect_resource_namespace) == (90, "serving")
    assert options.concurrency == {"InferenceService.serving.kserve.io": 20}
    assert options.feature_gates == (("TimeToReadyMetrics", False),)


def test_every_problem_is_reported_with_its_path(load):
    text = """
apiVersion: config.salver.dev/v2
kind: Configuration
webhook: {prot: 1, port: 70000}
metrics: off
leaderElection: {leaderElect: "true", renewDeadline: 20s}
integrations: {frameworks: [inferenceservice, jobs]}
featureGates: {ResourceMetrics: true}
"""
    with pytest.raises(BadSettings) as raised:
        load(text, "--feature-gates=Teleport=true,ResourceMetrics=false")
    assert [problem.rpartition("config.yaml: ")[2] for problem in raised.value.args] == [
        "apiVersion: expected config.salver.dev/v1",
        "webhook.prot: unknown field; did you mean webhook.port?",
        "webhook.port: expected a port from 0 to 65535",
        "metrics: expected a mapping",
        "leaderElection.leaderElect: expected true or false",
        "feature gates are set both by --feature-gates and in the file; keep one",
        "the lease duration must be longer than the renew deadline",
        "integrations.frameworks: unknown name 'jobs'; "
        "use inferenceservice, inferencegraph, trainedmodel, servingruntime, pod",
        "unrecognized feature gate: Teleport; "
        "the gates are ReconcileOnConfigChange, ResourceMetrics, TimeToReadyMetrics",
        "feature gate TimeToReadyMetrics needs ResourceMetrics, which is off",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected one document"),
        (f"{HEADER}a: [}}", "config.yaml:3:5: invalid YAML"),
        (f"{HEADER}a: [b", "starts on line 3"),
        (f"{HEADER}kind: Again", "config.yaml:3:1: kind is given twice"),
    ],
)
def test_a_file_that_is_no_configuration(load, text, message):
    with pytest.raises(BadSettings, match=message):
        load(text)


def test_values_are_yaml_1_1(load):
    text = """
leaderElection: {leaderElect: yes}
metrics: {bindAddress: 127.0.0.1:90}
health: {healthProbeBindAddress: :91}
webhook: {host: ~}
integrations: {frameworks: [pod]}
"""
    options = load(HEADER + text)
    assert (options.leader_elect, options.webhook_host, options.frameworks) == (True, "", ("pod",))
    assert (options.metrics_addr, options.health_probe_addr) == (Address("127.0.0.1", 90), Address("", 91))


WRONG = {
    "namespace: 1": "namespace: expected a string",
    "webhook: {port: true}": "webhook.port: expected a value of type port",
    "webhook_port: 1": "webhook_port: unknown field; did you mean webhook.port?",
    "colour:": "colour: unknown field",
    "clientConnection: {qps: true}": "clientConnection.qps: expected a number",
    "controller: {cacheSyncTimeout: 0s}": "controller.cacheSyncTimeout: expected more than zero",
    "controller: {groupKindConcurrency: {A: x}}": "controller.groupKindConcurrency.A: expected a whole number",
    "integrations: {frameworks: pod}": "integrations.frameworks: expected a list",
    "featureGates: [A]": "featureGates: expected a mapping",
    "featureGates: {A: 1}": "featureGates.A: expected true or false",
}


@pytest.mark.parametrize(("text", "problem"), WRONG.items())
def test_a_wrong_value_is_named(load, tmp_path, text, problem):
    with pytest.raises(BadSettings) as raised:
        load(HEADER + text)
    assert raised.value.args == (f"{tmp_path / 'config.yaml'}: {problem}",)


def test_a_finished_feature_cannot_be_switched():
    gates = {"Done": Gate("GA", True, "")}
    assert gate_problems({"Done": True}, gates) == []
    assert gate_problems({"Done": False}, gates) == ["feature gate Done is locked to true"]


RESOLV_CONFS = {
    "search kserve.svc.corp.internal svc.corp.internal corp.internal\nnameserver 10.0.0.10": "corp.internal",
    "nameserver 10.0.0.10\nsearch svc.cluster.example.": "cluster.example",
    "search example.com": "cluster.local",
}


@pytest.mark.parametrize(("text", "domain"), RESOLV_CONFS.items())
def test_the_cluster_domain(tmp_path, text, domain):
    (tmp_path / "resolv.conf").write_text(text)
    assert cluster_domain({}, tmp_path / "resolv.conf") == domain


def log_line(options):
    try:
        raise ValueError("bad")
    except ValueError:
        record = logging.LogRecord("serving", logging.ERROR, "", 0, "one\ntwo", (), sys.exc_info())
    record.created = 1.5
    token = CURRENT_ATTEMPT.set(Attempt("inferenceservice", Key("team", "iris"), 0))
    try:
        return Formatter(options).format(record)
    finally:
        CURRENT_ATTEMPT.reset(token)


def test_a_log_line_says_which_reconcile_it_is_from():
    line = json.loads(log_line(Options()))
    assert line.pop("reconcileID") != json.loads(log_line(Options()))["reconcileID"]
    assert line.pop("stacktrace").startswith("Traceback")
    assert line == {
        "level": "error",
        "ts": "1970-01-01T00:00:01Z",
        "logger": "serving",
        "msg": "one\ntwo",
        "controller": "inferenceservice",
        "namespace": "team",
        "name": "iris",
        "error": "ValueError: bad",
    }


def test_a_console_line_stays_one_line():
    line = log_line(Options(zap_devel=True, zap_stacktrace_level="panic", zap_time_encoding="millis"))
    assert line.split("\t")[:4] == ["1500.0", "ERROR", "serving", "one\\ntwo"]
    assert "\n" not in line
