"""The shipped alerts and dashboard, checked with Prometheus's own tool and against what a manager really exports."""

import json
import re
import subprocess

import pytest

from salver import manifests
from salver.local.binaries import CLUSTER
from serving.access.exposition import counts_page
from serving.access.reports import Counts, Series, Tokens
from tests.harness.manager import install_settings
from tests.harness.manager_process import ManagerProcess
from tests.harness.scraping import samples_in
from tests.harness.waiting import wait_for

FOLDER = manifests.root() / "monitoring"
ADDED_BY_PROMETHEUS = {"job", "instance"}
CONTROLLER_RUNTIME = {
    "controller_runtime_reconcile_total": {"controller", "result"},
    "controller_runtime_reconcile_errors_total": {"controller"},
    "controller_runtime_terminal_reconcile_errors_total": {"controller"},
    "controller_runtime_reconcile_panics_total": {"controller"},
    "controller_runtime_reconcile_timeouts_total": {"controller"},
    "controller_runtime_reconcile_time_seconds_bucket": {"controller", "le"},
    "controller_runtime_max_concurrent_reconciles": {"controller"},
    "controller_runtime_active_workers": {"controller"},
    "controller_runtime_webhook_requests_total": {"webhook", "code"},
    "controller_runtime_webhook_requests_in_flight": {"webhook"},
    "controller_runtime_webhook_latency_seconds_bucket": {"webhook", "le"},
    "workqueue_depth": {"name", "controller", "priority"},
    "workqueue_adds_total": {"name", "controller"},
    "workqueue_retries_total": {"name", "controller"},
    "workqueue_queue_duration_seconds_bucket": {"name", "controller", "le"},
    "workqueue_work_duration_seconds_bucket": {"name", "controller", "le"},
    "workqueue_unfinished_work_seconds": {"name", "controller"},
    "workqueue_longest_running_processor_seconds": {"name", "controller"},
    "rest_client_requests_total": {"code", "method", "host"},
    "leader_election_master_status": {"name"},
    "leader_election_slowpath_total": {"name"},
    "certwatcher_read_certificate_total": set(),
    "certwatcher_read_certificate_errors_total": set(),
}


def rules():
    return manifests.load("monitoring/alerts.yaml")[0]["spec"]


def expressions():
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    drawn = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    return drawn + [rule["expr"] for group in rules()["groups"] for rule in group["rules"]]


@pytest.fixture(scope="module")
def exported(api_server):
    """The labels of each metric of a manager that has only just started."""
    install_settings(api_server, only_format="sklearn")
    with ManagerProcess(api_server, "--leader-elect", "--namespaces=kserve") as process:
        wait_for(lambda: process.metric("leader_election_master_status"))
        found = {"up": set()} | {sample.name: set(sample.labels) for sample in process.samples()}
    api_server.reset()
    return found


def test_the_standard_metrics_are_there_from_the_start(exported):
    assert {name: exported.get(name) for name in CONTROLLER_RUNTIME} == CONTROLLER_RUNTIME


def exported_by_pods():
    (endpoint,) = manifests.load("monitoring/scrape-requests.yaml")[0]["spec"]["podMetricsEndpoints"]
    added = {"namespace", *(rule.get("targetLabel") for rule in endpoint["relabelings"])}
    counts = Counts("", 0, [Series("iris", "alice", tokens=Tokens())])
    return {sample.name: set(sample.labels) | added for sample in samples_in(counts_page(counts).body.decode())}


def test_every_query_reads_metrics_and_labels_that_exist(exported):
    exported = exported | exported_by_pods()
    for expression in expressions():
        selectors = re.findall(r"(\w+)\{(.*?)\}", expression)
        assert selectors, expression
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"(?:by|on) \((.*?)\)", expression))))
        for name, matchers in selectors:
            assert name in exported, expression
            assert grouped | set(re.findall(r"(\w+)[=!][=~]?\"", matchers)) <= exported[name] | ADDED_BY_PROMETHEUS, (
                expression
            )


def test_every_query_parses(promtool):
    recorded = [{"record": f"query:{index}", "expr": expression} for index, expression in enumerate(expressions())]
    promtool("check", "rules", "alerts", "all", alerts=rules(), all={"groups": [{"name": "all", "rules": recorded}]})


def requests(**each_minute):
    return {
        f'salver_requests_total{{outcome="{outcome}",job="salver-requests"}}': f"0+{count}x40"
        for outcome, count in each_minute.items()
    }


# The series that should make each alert fire within half an hour.
TROUBLE = {
    "SalverManagerDown": {"up{}": "0x40"},
    "SalverNoLeader": {"leader_election_master_status{}": "0x40"},
    "SalverReconcilesFailing": {
        "controller_runtime_reconcile_errors_total{}": "0+10x40",
        "controller_runtime_reconcile_total{}": "0+20x40",
    },
    "SalverReconcileCrashed": {"controller_runtime_reconcile_panics_total{}": "0 1x40"},
    "SalverQueueBacklog": {"workqueue_depth{}": "500x40", "controller_runtime_max_concurrent_reconciles{}": "10x40"},
    "SalverAdmissionSlow": {
        'controller_runtime_webhook_latency_seconds_bucket{le="1.0",}': "0+9x40",
        "controller_runtime_webhook_latency_seconds_count{}": "0+10x40",
    },
    "SalverApiRequestsFailing": {'rest_client_requests_total{code="503",}': "0+10x40"},
    "SalverCertificateUnreadable": {"certwatcher_read_certificate_errors_total{}": "0 1x40"},
    "SalverConfigurationInvalid": {"salver_configuration_errors{}": "1x40"},
    "SalverResourcesFailed": {'salver_resources{state="failed",}': "2x40"},
    "SalverRequestsFailing": requests(ok=90, server_error=4, timeout=4, unauthorized=20),
    "SalverRequestsSlow": {
        'salver_request_duration_seconds_bucket{le="10.0",job="salver-requests"}': "0+9x40",
        'salver_request_duration_seconds_count{job="salver-requests"}': "0+10x40",
    },
    "SalverServiceOverloaded": requests(ok=90, overloaded=10),
    "SalverRequestsRefused": requests(ok=100, unauthorized=40, limited=40),
}
CALLERS_MISTAKES = requests(ok=10, client_error=50, unauthorized=30)
STANDBY = {"workqueue_depth{}": "500x40", "controller_runtime_max_concurrent_reconciles{}": "0x40"}


def test_each_alert_fires_for_its_own_trouble_and_no_other(promtool):
    def case(series, alerts):
        inputs = ({"up{}": "1x40"} | series).items()
        return {
            "interval": "1m",
            "input_series": [
                {"series": name if "job=" in name else name.replace("}", 'job="salver-manager"}'), "values": values}
                for name, values in inputs
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "35m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
                }
            ],
        }

    assert TROUBLE.keys() == {rule["alert"] for group in rules()["groups"] for rule in group["rules"]}
    cases = [case(STANDBY | CALLERS_MISTAKES, []), *(case(series, [alert]) for alert, series in TROUBLE.items())]
    promtool("test", "rules", "cases", alerts=rules(), cases={"rule_files": ["alerts"], "tests": cases})


def test_the_folder_builds_with_kustomize():
    built = subprocess.run(
        [CLUSTER.fetch() / "kubectl", "kustomize", FOLDER], capture_output=True, text=True, check=True
    )
    assert "- kind: ServiceAccount\n  name: salver-metrics-reader\n  namespace: kserve\n" in built.stdout
    assert "kind: PodMonitor" in built.stdout
    assert "salver.json: |" in built.stdout
