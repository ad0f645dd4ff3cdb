import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph.argument import escape_expansion
from graph.plan import plan_graph
from graph.workload import deployed_argument
from salver import manifests
from serving.integrations.ingress import INGRESS
from serving.kube.drift import DIGEST_ANNOTATION
from serving.kube.kinds import DEPLOYMENT, HORIZONTAL_POD_AUTOSCALER, SERVICE
from serving.kube.objects import owner_reference
from serving.view import ClusterInfo, StaticView
from tests.harness.graphs import URL, call, graph, node
from tests.harness.manager import config_map, parse_config

KNATIVE = {"serving.kserve.io/deploymentMode": "Knative"}
CALLS_IRIS = node("Sequence", {"serviceName": "iris"})
RUNTIME = {
    "apiVersion": "serving.kserve.io/v1alpha1",
    "kind": "ClusterServingRuntime",
    "metadata": {"name": "both"},
    "spec": {"protocolVersions": ["grpc-v2", "v2", "v1"], "containers": []},
}


def stored(manifest):
    manifest["metadata"] |= {"namespace": "team", "uid": manifest["metadata"]["name"], "generation": 3}
    return manifest


def plan(manifest, *objects, served=None, assume_ready=False, **config):
    cluster_info = ClusterInfo(parse_config(config_map({"salver": None} | config)["data"]), datetime.now(UTC))
    return plan_graph(stored(manifest), StaticView(cluster_info, objects, served), assume_ready=assume_ready)


def workload(planned):
    return next(child for child in planned.children if "template" in child["spec"])


def argument(planned):
    return deployed_argument(workload(planned))


def conditions(planned):
    return {each["type"]: (each["status"], each.get("reason")) for each in planned.status["conditions"]}


def model(**fields):
    return {"predictor": {"model": {"modelFormat": {"name": "sklearn"}, "storageUri": "gs://b/m", **fields}}}


def custom(**fields):
    return {"containers": [{"name": "kserve-container", "image": "server", **fields}]}


def iris(spec=None, ready="True"):
    status = {"address": {"url": "http://iris"}, "conditions": [{"type": "Ready", "status": ready}]}
    head = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService", "metadata": {"name": "iris"}}
    return stored(head | {"spec": spec or model(), "status": status})


def live(manifest, text, **annotations):
    metadata = {"name": "chain", "namespace": "team", "ownerReferences": [owner_reference(stored(manifest))]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata | {"annotations": annotations},
        "spec": {"template": {"spec": {"containers": [{"args": ["--graph-json", text]}]}}},
    }


def test_the_argument_is_what_go_would_write():
    term = {
        "topologyKey": "zone",
        "namespaces": [],
        "namespaceSelector": {},
        "labelSelector": {
            "matchExpressions": [{"values": ["x"], "operator": "In", "key": "k"}],
            "matchLabels": {"b": "", "a": "1"},
        },
    }
    spec = {
        "tolerations": [{"tolerationSeconds": 0, "effect": "NoExecute", "operator": "Exists", "key": ""}],
        "nodeSelector": {"z": "1", "a": "2"},
        "minReplicas": 0,
        "maxReplicas": 0,
        "routerTimeouts": {"serviceClient": 2, "serverRead": 0},
        "affinity": {
            "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term, "weight": 1}]}
        },
        "resources": {"requests": {"memory": "1024Mi", "cpu": "0.5"}, "limits": {"cpu": 2}},
    }
    step = {
        "dependency": "Hard",
        "condition": 'a.#(b<"é&\u2028")',
        "weight": 0,
        "data": "",
        "nodeName": "Z",
        "name": "n",
    }

    assert argument(plan(graph(node("Switch", step), Z=node("Sequence", call()), spec=spec))) == (
        f'{{"nodes":{{"Z":{{"routerType":"Sequence","steps":[{{"serviceUrl":"{URL}"}}]}},'
        '"root":{"routerType":"Switch","steps":[{"name":"n","nodeName":"Z","weight":0,'
        r'"condition":"a.#(b\u003c\"é\u0026\u2028\")","dependency":"Hard"}]}},'
        '"resources":{"limits":{"cpu":"2"},"requests":{"cpu":"500m","memory":"1Gi"}},'
        '"affinity":{"podAffinity":{"preferredDuringSchedulingIgnoredDuringExecution":[{"weight":1,"podAffinityTerm":'
        '{"labelSelector":{"matchLabels":{"a":"1","b":""},'
        '"matchExpressions":[{"key":"k","operator":"In","values":["x"]}]},"topologyKey":"zone","namespaceSelector":{}}}]}},'
        '"routerTimeouts":{"serverRead":0,"serviceClient":2},"minReplicas":0,'
        '"tolerations":[{"operator":"Exists","effect":"NoExecute","tolerationSeconds":0}],'
        '"nodeSelector":{"a":"2","z":"1"}}'
    )


@settings(derandomize=True, deadline=None)
@given(st.text('$()\\"a'))
def test_escaping_leaves_the_kubelet_nothing_to_expand(text):
    escaped = escape_expansion(json.dumps(text))

    assert json.loads(escaped) == text
    assert "$(" not in escaped
    assert "$$" not in escaped


ENDPOINTS = {
    "v1 by default": (model(), "/v1/models/iris:predict"),
    "v2": (model(protocolVersion="v2"), "/v2/models/iris/infer"),
    "gRPC has no path": (model(protocolVersion="grpc-v2"), ""),
    "nor has a multi-model server": (model(storageUri=None), ""),
    "a named runtime's first HTTP protocol": (model(runtime="both"), "/v2/models/iris/infer"),
    "the service's own protocol beats that": (model(runtime="both", protocolVersion="v1"), "/v1/models/iris:predict"),
    "the last --model_name": (model(args=["--model_name=a", "--model_name", "b"]), "/v1/models/b:predict"),
    "MLServer's variable beats the flag": (
        model(args=["--model_name=a"], env=[{"name": "MLSERVER_MODEL_NAME", "value": "m"}]),
        "/v1/models/m:predict",
    ),
    "a custom container": ({"predictor": custom(env=[{"name": "PROTOCOL", "value": "v2"}])}, "/v2/models/iris/infer"),
    "the transformer speaks for the service": (
        model(protocolVersion="v2") | {"transformer": custom(args=["--model_name", "front"])},
        "/v1/models/front:predict",
    ),
}


@pytest.mark.parametrize(("spec", "path"), ENDPOINTS.values(), ids=list(ENDPOINTS))
def test_a_service_name_becomes_a_url(spec, path):
    sent = json.loads(argument(plan(graph(CALLS_IRIS), iris(spec), RUNTIME)))

    assert sent["nodes"]["root"]["steps"] == [{"serviceName": "iris", "serviceUrl": f"http://iris{path}"}]


@pytest.mark.parametrize(
    ("runtimes", "reason"),
    [([RUNTIME | {"spec": {"protocolVersions": ["grpc-v2"]}}], "UnsupportedProtocol"), ([], "RuntimeNotRecognized")],
)
def test_a_protocol_is_never_guessed(runtimes, reason):
    planned = plan(graph(CALLS_IRIS), iris(model(runtime="both")), *runtimes)

    assert planned.children == []
    assert conditions(planned)["Ready"] == ("False", reason)


def test_options_reach_the_router_and_not_the_pods_metadata():
    annotations = {
        "salver.dev/step-timeout": "1s, slow=1m",
        "salver.dev/step-retries": "iris=2",
        "salver.dev/server-timing": "true",
        "salver.dev/otlp-endpoint": "http://collector:4318",
    }
    root = node("Sequence", call(name="slow"), {"serviceName": "iris"}, {"nodeName": "a"})
    planned = plan(graph(root, a=node("Sequence", call()), annotations=annotations), iris())
    sent, template = json.loads(argument(planned)), workload(planned)["spec"]["template"]

    steps = [(step.get("timeoutSeconds"), step.get("retries")) for step in sent["nodes"]["root"]["steps"]]
    assert steps == [(60, None), (1, 2), (None, None)]
    assert sent["serverTiming"] is True
    assert template["spec"]["containers"][0]["env"][0] == {
        "name": "OTEL_EXPORTER_OTLP_ENDPOINT",
        "value": "http://collector:4318",
    }
    assert "annotations" not in template["metadata"]


def test_what_kserve_deployed_stays_until_the_graph_changes():
    objects = (iris(model(runtime="both", protocolVersion="v1")), RUNTIME)
    root = node("Sequence", {"serviceName": "iris", "name": "$$"})
    kserves = (
        '{"nodes":{"root":{"routerType":"Sequence","steps":[{"name":"$$","serviceName":"iris",'
        '"serviceUrl":"http://iris/v2/models/iris/infer"}]}},"resources":{}}'
    )

    taken_over = plan(graph(root), live(graph(), kserves), *objects)
    adopted = live(graph(), kserves, **workload(taken_over)["metadata"]["annotations"], **{DIGEST_ANNOTATION: "x"})
    edited = plan(graph(root, spec={"minReplicas": 2}), adopted, *objects)

    assert argument(taken_over) == argument(plan(graph(root), adopted, *objects)) == kserves
    assert r'"name":"\u0024$"' in argument(edited)
    assert "/v1/models/iris:predict" in argument(edited)


def test_our_own_router_follows_a_service_to_another_protocol():
    before = plan(graph(CALLS_IRIS), iris(model(runtime="both", protocolVersion="v2")), RUNTIME)
    ours = live(graph(), argument(before), **{DIGEST_ANNOTATION: "x"})

    after = plan(graph(CALLS_IRIS), iris(model(runtime="both", protocolVersion="v1")), RUNTIME, ours)

    assert "/v1/models/iris:predict" in argument(after)


def test_a_missing_service_is_named_and_leaves_the_router_running():
    planned = plan(graph(CALLS_IRIS), live(graph(), "{}"))

    assert (planned.children, planned.kept) == ([], {(DEPLOYMENT, "chain")})
    assert conditions(planned)["Ready"] == ("False", "ServiceNotFound")
    assert planned.failures == [
        "Waiting for iris to be created in this namespace, as an InferenceService or TrainedModel."
    ]


def test_a_service_that_has_an_address_is_called_even_while_it_is_not_ready():
    planned = plan(graph(CALLS_IRIS), iris(ready="False"))

    assert "http://iris/" in argument(planned)
    assert conditions(planned)["Ready"] == ("False", "ServiceNotReady")


def test_a_preview_works_out_the_address_of_a_service_that_has_none():
    planned = plan(
        graph(CALLS_IRIS),
        iris() | {"status": {}},
        *manifests.runtimes(),
        assume_ready=True,
        salver={"routing": "istio"},
    )

    assert "http://iris-predictor.team.svc.cluster.local/v1/models/iris:predict" in argument(planned)
    assert [child["kind"] for child in planned.children][-1] == "VirtualService"


ROUTES = {"": [], "istio": ["VirtualService"] * 2, "ingress": ["Ingress"], "gateway-api": ["HTTPRoute"]}


@pytest.mark.parametrize(("routing", "routes"), ROUTES.items())
def test_a_route_is_made_only_when_routing_is_set(routing, routes):
    planned = plan(graph(), assume_ready=True, salver={"routing": routing})

    assert [child["kind"] for child in planned.children] == [
        "Service",
        "Deployment",
        "HorizontalPodAutoscaler",
        *routes,
    ]


def test_a_route_allows_as_long_as_the_router_does():
    planned = plan(graph(spec={"routerTimeouts": {"serverWrite": 300}}), assume_ready=True, salver={"routing": "istio"})

    assert {route["timeout"] for route in planned.children[-1]["spec"]["http"]} == {"300s"}


def test_the_recorded_mode_outranks_the_default():
    first = plan(graph())
    second = plan(graph() | {"status": first.status}, deploy={"defaultDeploymentMode": "Knative"})

    assert workload(second)["kind"] == "Deployment"


def test_a_graph_made_private_loses_its_route_even_while_it_waits():
    route = live(graph(), "{}") | {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress"}
    route["spec"] = {"rules": [{"host": "chain-team.example.com"}]}
    private = graph(CALLS_IRIS, labels={"networking.kserve.io/visibility": "cluster-local"})

    assert plan(graph(CALLS_IRIS), route).kept == {(INGRESS, "chain")}
    assert plan(private, route).kept == set()


def test_knative_mode_follows_the_knative_service():
    [service] = plan(graph(annotations=KNATIVE, spec={"timeout": 45})).children
    service["metadata"]["ownerReferences"] = [owner_reference(stored(graph()))]

    def reported(status):
        service["status"] = {
            "observedGeneration": 1,
            "url": "http://chain.team.example.com",
            "conditions": [{"type": "Ready", "status": status}],
        }
        planned = plan(graph(annotations=KNATIVE), service)
        return conditions(planned)["Ready"][0], planned.status.get("url")

    assert service["spec"]["template"]["spec"]["timeoutSeconds"] == 45
    assert reported("True") == ("True", "http://chain.team.example.com")
    assert reported("False") == ("False", None)


def test_knative_mode_without_knative_is_not_recorded():
    planned = plan(graph(annotations=KNATIVE), served=[DEPLOYMENT, SERVICE, HORIZONTAL_POD_AUTOSCALER])

    assert conditions(planned)["Ready"] == ("False", "MissingCRD")
    assert [event.reason for event in planned.events] == ["ServerlessModeRejected"]
    assert "deploymentMode" not in planned.status


FAILURES = {
    "a bad option that was stored": (graph(annotations={"salver.dev/step-retries": "many"}), "ReconcileFailed"),
    "more than an argument can hold": (graph(node("Sequence", call(name="x" * 140_000))), "GraphTooLarge"),
}


@pytest.mark.parametrize(("manifest", "reason"), FAILURES.values(), ids=list(FAILURES))
def test_a_graph_that_cannot_be_rendered_keeps_its_router(manifest, reason):
    planned = plan(manifest, live(graph(), "{}"))

    assert (planned.children, planned.kept) == ([], {(DEPLOYMENT, "chain")})
    assert conditions(planned)["Ready"] == ("False", reason)


@pytest.mark.parametrize(("written", "stored"), [("1e100", "10e99"), ("1e9999", "1e9999")])
def test_a_vast_quantity_is_left_to_the_api_server(written, stored):
    manifest = graph(node("Sequence", {"serviceUrl": "http://a"}))
    manifest["spec"]["resources"] = {"limits": {"cpu": written}}
    [container] = workload(plan(manifest))["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {"limits": {"cpu": stored}}


def test_the_tracing_endpoint_is_escaped_unless_that_would_restart_the_routers():
    def endpoint(deployment):
        return deployment["spec"]["template"]["spec"]["containers"][0]["env"][-2]

    manifest = graph(node("Sequence", {"serviceUrl": "http://a"}))
    manifest["metadata"]["annotations"] = {"salver.dev/otlp-endpoint": "http://a/$(B)"}
    live = workload(plan(manifest))
    assert endpoint(live)["value"] == "http://a/$$(B)"
    endpoint(live)["value"] = "http://a/$(B)"
    live["metadata"]["ownerReferences"] = [owner_reference(manifest)]
    assert endpoint(workload(plan(manifest, live)))["value"] == "http://a/$(B)"


def test_a_router_keeps_kserves_spelling_of_a_quantity():
    manifest = graph(node("Sequence", {"serviceUrl": "http://a"}))
    manifest["spec"]["resources"] = {"limits": {"cpu": "1.250"}}
    live = workload(plan(manifest))
    live["metadata"] |= {"annotations": {}, "ownerReferences": [owner_reference(manifest)]}
    args = live["spec"]["template"]["spec"]["containers"][0]["args"]
    args[1] = args[1].replace('"1250m"', '"1.250"')
    assert '"cpu":"1.250"' in argument(plan(manifest, live))


def protected_iris(granted=""):
    service = iris()
    service["metadata"]["annotations"] = {"salver.dev/auth-secret": "team"}
    service["status"]["annotations"] = {"salver.dev/granted-graphs": granted}
    return service


def test_a_graph_gets_only_its_own_entry_of_a_protected_services_secret():
    ungranted, granted = (plan(graph(root=CALLS_IRIS), protected_iris(names)) for names in ("other", "chain,other"))
    assert (conditions(ungranted)["Ready"], conditions(granted)["StepsReady"][0]) == (
        ("False", "KeyNotGranted"),
        "True",
    )
    assert workload(ungranted) == workload(granted)
    [volume] = workload(granted)["spec"]["template"]["spec"]["volumes"]
    own = {"name": "team", "items": [{"key": "graph.chain", "path": "iris"}], "optional": True}
    assert volume["projected"]["sources"] == [{"secret": own}]


def test_a_graph_that_passes_its_callers_keys_on_needs_no_grant():
    planned = plan(graph(root=CALLS_IRIS), protected_iris(), router={"headers": {"propagate": ["Authorization"]}})
    assert conditions(planned)["StepsReady"][0] == "True"


@pytest.mark.parametrize(("mode", "ports"), [({}, [9480, 9520]), (KNATIVE, [])], ids=["Standard", "Knative"])
def test_a_protected_graphs_router_is_told_in_its_template(mode, ports):
    manifest = graph(root=CALLS_IRIS)
    manifest["metadata"]["annotations"] = mode | {"salver.dev/auth-secret": "team"}
    planned = plan(manifest, iris())
    [router] = workload(planned)["spec"]["template"]["spec"]["containers"]
    assert "--keys-dir=/var/run/salver/keys" in router["args"]
    assert [port["containerPort"] for port in router.get("ports", ())] == ports
    assert conditions(planned)["Ready"] == ("Unknown", "Pending")
