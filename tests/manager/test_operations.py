import json
import signal
import socket

import httpx
import pytest

from salver.local.ports import free_port
from tests.harness.manager import config_map, route_webhooks, sklearn_service
from tests.harness.manager_process import ManagerProcess
from tests.harness.stand_ins import mark_ready
from tests.harness.waiting import wait_for

RBAC = "rbac.authorization.k8s.io/v1"
CONFIG = "inferenceservice-config"


def serve(kube, name="iris", **metadata):
    kube.create(sklearn_service(name, **metadata))
    mark_ready(kube, f"{name}-predictor")
    wait_for(lambda: kube.condition("InferenceService", name)["status"] == "True")


def grant(kube, name, rules, account, account_namespace, kind="Role"):
    subject = {"kind": "ServiceAccount", "name": account, "namespace": account_namespace}
    kube.apply({"apiVersion": RBAC, "kind": kind, "metadata": {"name": name}, "rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}
    kube.apply(
        {
            "apiVersion": RBAC,
            "kind": f"{kind}Binding",
            "metadata": {"name": name},
            "roleRef": role,
            "subjects": [subject],
        }
    )


def last_words(process):
    """Of a manager that must fail to start."""
    assert process.spawn().exit_status() == 1
    assert "Traceback" not in process.log()
    return json.loads(process.log().splitlines()[-1])["msg"]


def test_probes(manager):
    probe = manager.process.probe
    assert [probe(path).text for path in ("/healthz", "/readyz", "/readyz/webhook", "/health-check")] == ["ok"] * 4
    assert probe("/readyz?verbose&exclude=caches").text.splitlines() == [
        "[+]certificate ok",
        "[+]webhook ok",
        "[+]caches excluded: ok",
        "healthz check passed",
    ]
    assert probe("/readyz/nothing").status_code == 404


def test_a_bad_edit_of_the_config_map_is_reported_and_the_last_good_value_stays(manager, kube):
    with manager.configured(ingress={"ingressDomain": "good.example"}):
        bad = {"data": {"ingress": '{\n  "ingressDomain": "bad.example",\n  oops\n}'}}
        kube.patch("ConfigMap", CONFIG, bad, "kserve")
        place = "key ingress, line 3, column 3"
        wait_for(lambda: any(place in event["message"] for event in kube.list("Event", "kserve")))
        assert place in manager.process.log()
        assert manager.process.metric("salver_configuration_errors") == 1
        serve(kube)
        assert kube.get("InferenceService", "iris")["status"]["url"].endswith(".good.example")
    assert manager.process.metric("salver_configuration_errors") == 0
    wait_for(lambda: kube.get("InferenceService", "iris")["status"]["url"].endswith(".example.com"))


def test_unrelated_objects_are_not_cached_and_a_dump_holds_no_contents(manager, kube, namespace):
    for kind, body in {
        "Secret": {"stringData": {"key": "hunter2"}},
        "ConfigMap": {"data": {"key": "hunter2"}},
        "Pod": {"spec": {"containers": [{"name": "main", "image": "hunter2"}]}},
    }.items():
        kube.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": "unrelated"}, **body})
    serve(kube, annotations={"password": "hunter2"})
    manager.settle(namespace)

    manager.process.send_signal(signal.SIGUSR2)
    logged = wait_for(lambda: [line for line in manager.process.log().split("\n")[:-1] if "SIGUSR2" in line][-1])
    for dump in (logged, manager.process.get("/snapshotz").text):
        assert f"{namespace}/iris-predictor" in dump
        assert f"{namespace}/unrelated" not in dump
        assert "hunter2" not in dump
    caches = manager.process.get("/snapshotz").json()["caches"]
    assert not any(cache["path"].endswith("/secrets") for cache in caches)


def test_with_rights_in_only_two_namespaces(server, tenant):
    """It also runs with a file, copied labels, a switched-off part and the profiler, to spare further starts."""
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    for namespace in (tenant.namespace, "kserve"):
        grant(server.kube.within(namespace), "confined", everything, "confined", "kserve")
    runtime = server.kube.get("ClusterServingRuntime", "kserve-sklearnserver")
    tenant.create(runtime | {"kind": "ServingRuntime", "metadata": {"name": "sklearn"}})
    (file := server.folder / "confined.yaml").write_text(
        "apiVersion: config.salver.dev/v1\nkind: Configuration\n"
        "controller: {groupKindConcurrency: {InferenceService.serving.kserve.io: 3}}\n"
        "integrations: {frameworks: [inferenceservice, pod]}\n"
        f"pprofBindAddress: 127.0.0.1:{(profiler := free_port())}\n"
    )
    flags = (
        f"--namespaces={tenant.namespace}",
        f"--config={file}",
        "--metrics-labels=example.com/team",
        "--metrics-prefix=ml_",
    )
    with ManagerProcess(server, *flags, kubeconfig=server.kubeconfig_for("kserve", "confined")) as process:
        route_webhooks(server, process)
        server.kube.create(sklearn_service("elsewhere"))
        serve(tenant, labels={"example.com/team": "vision"})
        assert server.kube.get("Deployment", "elsewhere-predictor") is None
        assert "add the rule" in process.log(), "what it may not read is named"

        labels = {"kind": "InferenceService", "example_com_team": "vision"}
        wait_for(lambda: process.metric("ml_resources", state="ready", **labels) == 1)
        assert process.metric("ml_time_to_ready_seconds_count", **labels) == 1
        assert process.metric("controller_runtime_max_concurrent_reconciles", controller="inferenceservice") == 3

        rootless = {"nodes": {"other": {"routerType": "Sequence"}}}
        graph = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "InferenceGraph", "metadata": {"name": "g"}}
        assert tenant.create(graph | {"spec": rootless}, dryRun="All"), "a part that is off admits everything"

        with httpx.Client(base_url=f"http://127.0.0.1:{profiler}/debug/pprof/", trust_env=False, timeout=60) as http:
            assert "function calls" in http.get("profile?seconds=1").text
            assert "Reflector._watch" in http.get("tasks").text
            assert " dict\n" in http.get("heap").text
            assert http.get("profile?seconds=-1").status_code == 400
        assert process.stop(signal.SIGINT) == 0


def test_secure_metrics_ask_the_api_server(server, tenant):
    def token(account):
        return json.loads(server.kubeconfig_for(tenant.namespace, account).read_text())["users"][0]["user"]["token"]

    grant(
        tenant,
        "scraper",
        [{"nonResourceURLs": ["/stats"], "verbs": ["get"]}],
        "scraper",
        tenant.namespace,
        "ClusterRole",
    )
    scraper, stranger = token("scraper"), token("stranger")
    with ManagerProcess(server, "--secure-metrics", "--metrics-endpoint=/stats", "--namespaces=kserve") as process:

        def get(bearer, path="/stats"):
            headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
            url = f"https://127.0.0.1:{process.metrics_port}{path}"
            return httpx.get(url, headers=headers, verify=False, trust_env=False, timeout=60)

        assert [get(bearer).status_code for bearer in (None, "made-up", stranger, scraper)] == [401, 401, 403, 200]
        assert get(scraper, "/snapshotz").status_code == 403

        def posts():
            return [line for line in get(scraper).text.splitlines() if 'method="POST"' in line]

        assert posts() == posts() != [], "answers are remembered"
        assert scraper not in process.log()


def test_a_missing_permission_is_named(server):
    kubeconfig = server.kubeconfig_for("kserve", "nobody")
    # It can name only a refusal that has come before its time is up, so it gets longer each time.
    timeouts = (f"--cache-sync-timeout={seconds}s" for seconds in (0.5, 2, 8, 32))
    words = (last_words(ManagerProcess(server, timeout, kubeconfig=kubeconfig)) for timeout in timeouts)
    assert any(
        '"resources": ["configmaps"], "verbs": ["list"]} to a Role in namespace kserve' in each for each in words
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(None, f"the ConfigMap broken/{CONFIG} does not exist"), ({"deploy": "{"}, "key deploy, line 1, column 2")],
)
def test_it_does_not_start_without_a_usable_config_map(server, overrides, message):
    server.kube.add_namespace("broken")
    if overrides:
        server.kube.create(config_map(overrides) | {"metadata": {"name": CONFIG, "namespace": "broken"}})
    assert message in last_words(ManagerProcess(server, "--namespaces=broken", env={"POD_NAMESPACE": "broken"}))


def test_a_busy_port_is_named(server):
    process = ManagerProcess(server)
    with socket.create_server(("127.0.0.1", process.webhook_port)):
        assert (
            last_words(process)
            == f"cannot listen for admission on 127.0.0.1:{process.webhook_port}: Address already in use"
        )
