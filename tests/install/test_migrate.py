"""The report of `salver migrate`, over children as KServe leaves them, and `--back` with Salver's real manager."""

import json
from datetime import UTC, datetime

import pytest

from salver import manifests
from salver.install.assessment import impact_on
from salver.install.install_tools import protection_steps
from salver.preview.children import plan_parent
from serving.kube.objects import owner_reference
from serving.view import ClusterInfo, StaticView
from tests.harness.manager import config_map, parse_config, sklearn_service
from tests.harness.manager_process import ManagerProcess
from tests.harness.stand_ins import ready_deployments
from tests.harness.waiting import wait_for

MANAGER = "kserve-controller-manager"
NOW = datetime(2026, 1, 1, tzinfo=UTC)
KSERVE = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: kserve-controller-manager}
spec:
  selector: {matchLabels: {control-plane: kserve-controller-manager}}
  template:
    metadata: {labels: {control-plane: kserve-controller-manager}}
    spec: {containers: [{name: manager, image: "kserve/kserve-controller:v0.20.0"}]}
"""
GRAPH = """
apiVersion: serving.kserve.io/v1alpha1
kind: InferenceGraph
metadata: {name: chain}
spec: {nodes: {root: {routerType: Sequence, steps: [{serviceUrl: "http://step.test"}]}}}
"""


@pytest.fixture
def kserve(bare_cluster):
    """A client for a namespace of models, in a cluster that has KServe's Deployment and no `salver` key."""
    for name in ("kserve", "team"):
        bare_cluster.kube.add_namespace(name)
    kube = bare_cluster.kube
    kube.apply_all([config_map({"salver": None}), *manifests.runtimes()])
    kube.apply_all(KSERVE)
    return kube.within("team")


def run_on_kserve(kube, service, edit=lambda child: child):
    """Store the service and create its children as KServe's manager does: by POST, with no digest."""
    stored = kube.create(service)
    config = parse_config(config_map({"salver": None})["data"])
    view = StaticView(ClusterInfo(config, NOW, kserve_templates=True), manifests.runtimes())
    for child in plan_parent(stored, view).children:
        metadata = child["metadata"]
        annotations = {key: value for key, value in metadata.get("annotations", {}).items() if "salver.dev" not in key}
        metadata |= {"annotations": annotations, "ownerReferences": [owner_reference(stored)]}
        if edited := edit(child):
            kube.create(edited, fieldManager="manager")


def report(cluster, *, clean):
    before = cluster.installed()
    found = json.loads(cluster.salver("migrate", "--output=json", succeeds=clean))
    assert cluster.installed() == before
    return {resource["name"]: resource for resource in found["resources"]}


def test_what_others_have_added_is_no_change(bare_cluster, kserve):
    probed = sklearn_service("iris")
    probed["spec"]["predictor"]["model"] |= {
        "readinessProbe": {"httpGet": {"port": 8080}},
        "ports": [{"containerPort": 8080}],
    }
    run_on_kserve(kserve, probed)
    restarted = {"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "today"}}}}}
    kserve.patch("Deployment", "iris-predictor", restarted, fieldManager="kubectl-rollout")

    text = bare_cluster.salver("migrate")

    assert "0 of 1 services and graphs would be affected.\nNo pod would restart." in text
    assert "salver install --namespace kserve" in text


def test_it_names_each_restart_route_mode_and_failure(bare_cluster, kserve):
    def on_deployment(change):
        def edit(child):
            if child["kind"] == "Deployment":
                change(child["spec"]["template"]["spec"]["containers"][0])
            return child

        return edit

    run_on_kserve(kserve, sklearn_service("stale"), on_deployment(lambda container: container.update(image="older")))
    leftover = on_deployment(lambda container: container.update(workingDir="/removed"))
    run_on_kserve(kserve, sklearn_service("leftover"), leftover)
    run_on_kserve(kserve, sklearn_service("unrouted"), lambda child: child if child["kind"] != "Ingress" else None)
    run_on_kserve(kserve, sklearn_service("orphan"))
    kserve.patch("InferenceService", "orphan", {"spec": {"predictor": {"model": {"runtime": "deleted"}}}})

    found = report(bare_cluster, clean=False)

    restarts = {
        name: [child["paths"] for child in each["children"] if child["restarts"]] for name, each in found.items()
    }
    assert restarts == {
        "stale": [["spec.template.spec.containers"]],
        "leftover": [["spec.template.spec.containers[kserve-container].workingDir"]],
        "unrouted": [],
        "orphan": [],
    }
    assert [address for each in found.values() for address in each["newlyPublic"]] == [
        "unrouted-predictor-team.example.com (Ingress)",
        "unrouted-team.example.com (Ingress)",
    ]
    assert "deleted" in found["orphan"]["failures"][0]


def test_a_service_with_no_recorded_mode_can_change_it():
    service = sklearn_service("iris", namespace="team", uid="1")
    knative = {
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": "iris-predictor", "namespace": "team", "ownerReferences": [owner_reference(service)]},
        "spec": {"template": {}},
    }
    view = StaticView(ClusterInfo(parse_config(config_map()["data"]), NOW), [*manifests.runtimes(), knative])

    impact = impact_on(service, view)

    assert impact.modes == ("Knative", "Standard")
    assert [change.before for change in impact.disrupted] == [knative]


def test_there_is_nothing_to_report_on_an_empty_cluster(bare_cluster):
    assert "neither KServe nor Salver is installed" in bare_cluster.salver("migrate", succeeds=False)


HELM = {"meta.helm.sh/release-name": "kserve-crd", "meta.helm.sh/release-namespace": "ops"}
STEPS = {
    "Helm forgets the release": (
        {"annotations": HELM, "labels": {"app.kubernetes.io/instance": "kserve-crd"}},
        [
            "kubectl get secrets --namespace ops --selector owner=helm,name=kserve-crd --output yaml"
            " > kserve-crd-release.yaml",
            "kubectl delete secrets --namespace ops --selector owner=helm,name=kserve-crd",
        ],
    ),
    "Argo CD stops syncing, and a name stays one word": (
        {"annotations": HELM | {"argocd.argoproj.io/tracking-id": "my app:/ConfigMap:kserve/settings"}},
        [
            "argocd app set 'my app' --sync-policy none",
            "kubectl annotate --overwrite --namespace kserve configmaps/settings"
            " argocd.argoproj.io/sync-options=Prune=false,Delete=false",
        ],
    ),
    "kubectl has only warnings": ({}, []),
}


@pytest.mark.parametrize(("metadata", "commands"), STEPS.values(), ids=list(STEPS))
def test_protection_steps(metadata, commands):
    obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": "kserve", **metadata}}
    steps = protection_steps([obj])
    assert "ConfigMap 'settings'" in steps[0]
    assert [step for step in steps if not step.startswith("#")] == commands


def lead_from_a_pod(kube):
    template = kube.get("Deployment", MANAGER)["spec"]["template"]
    kube.apply({"apiVersion": "v1", "kind": "Pod", **template, "metadata": template["metadata"] | {"name": "leader"}})
    metadata = {"name": "kserve-controller-manager-leader-lock"}
    spec = {"holderIdentity": "leader_1"}
    kube.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


@pytest.fixture
def switched(bare_cluster, kserve):
    """Salver's manager, under its shipped roles, in KServe's place. It gives graphs a route, which KServe does not."""
    home = bare_cluster.kube
    lead_from_a_pod(home)
    bare_cluster.install()
    bare_cluster.drop_webhooks()
    home.patch("ConfigMap", "inferenceservice-config", {"data": {"salver": '{"routing": "ingress"}'}})
    as_shipped = bare_cluster.server.kubeconfig_for("kserve", "salver-manager")
    with (
        ManagerProcess(bare_cluster.server, kubeconfig=as_shipped) as manager,
        ready_deployments(kserve),
        ready_deployments(home),
    ):
        kserve.apply_all(GRAPH)
        wait_for(
            lambda: kserve.get("Ingress", "chain") and kserve.condition("InferenceGraph", "chain")["status"] == "True"
        )
        wait_for(lambda: home.get("Deployment", MANAGER)["status"].get("availableReplicas"))
        yield manager
        assert "forbidden" not in manager.log()


def test_back_does_without_a_manager_that_is_down(bare_cluster, kserve, switched):
    switched.stop()
    bare_cluster.kube.patch("Deployment", MANAGER, {"status": {"availableReplicas": 0}}, subresource="status")
    kserve.patch("InferenceGraph", "chain", {"metadata": {"annotations": {"salver.dev/auth-secret": "team"}}})

    output = bare_cluster.salver("migrate", "--back", "--yes")

    assert "anybody will be able to call InferenceGraph team/chain" in output
    assert "Deleted Ingress team/chain" in output
    assert kserve.get("Ingress", "chain") is None
    assert kserve.get("Deployment", "chain")


@pytest.mark.disruptive
def test_back_settles_rollouts_and_restores_kserve(bare_cluster, kserve, switched):
    def rollout():
        return kserve.condition("InferenceService", "iris", "RolledOut").get("reason")

    def roll(model):
        predictor = {"canaryTrafficPercent": 20, "model": {"storageUri": f"gs://models/{model}"}}
        kserve.patch("InferenceService", "iris", {"spec": {"predictor": predictor}})

    kserve.create(sklearn_service("iris", annotations={"salver.dev/idle-timeout": "1m"}))
    roll("iris")
    wait_for(lambda: rollout() == "RolledOut")
    roll("bad")
    wait_for(lambda: rollout() == "Progressing")
    bare_cluster.salver("rollout", "abort", "iris", "--namespace=team")
    wait_for(lambda: rollout() == "Aborted")
    assert "Apply the last good spec first" in bare_cluster.salver("migrate", "--back", "--yes", succeeds=False)

    roll("good")
    wait_for(lambda: rollout() == "Progressing")
    kserve.patch("InferenceGraph", "chain", {"metadata": {"annotations": {"salver.dev/auth-secret": "team"}}})
    assert "anybody call InferenceGraph team/chain" in bare_cluster.salver("migrate", "--back", "--yes", succeeds=False)
    kserve.patch("InferenceGraph", "chain", {"metadata": {"annotations": {"salver.dev/auth-secret": None}}})
    preview = bare_cluster.salver("migrate", "--back", succeeds=False)
    assert "its new revision gets all the traffic" in preview
    assert "unless you remove them first: InferenceService team/iris." in preview
    assert "KServe is back." in bare_cluster.salver("migrate", "--back", "--yes")

    assert [ingress["metadata"]["name"] for ingress in kserve.list("Ingress")] == ["iris"]
    deployments = {each["metadata"]["name"]: each["spec"]["template"] for each in kserve.list("Deployment")}
    assert deployments.keys() == {"chain", "iris-predictor"}
    assert "gs://models/good" in json.dumps(deployments["iris-predictor"])
    left = {key: obj for key, obj in bare_cluster.installed().items() if key[1] != "team"}
    assert {key[2] for key in left if key[0] not in ("Lease", "Pod")} == {MANAGER, "inferenceservice-config"}
    [container] = left["Deployment", "kserve", MANAGER]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "kserve/kserve-controller:v0.20.0"
    data = left["ConfigMap", "kserve", "inferenceservice-config"]["data"]
    assert (data.get("salver"), data["_salver"]) == (None, '{"routing": "ingress"}')
