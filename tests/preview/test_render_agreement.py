"""Over the conformance cases, `salver render` prints what a real manager writes and its pod webhook makes."""

import json
import runpy

import pytest

from salver.files.writing import to_yaml
from serving.kube.drift import satisfies
from serving.kube.objects import controller_of, key_of
from serving.plan.registry import CHILD_KINDS, kind_of
from tests.harness.commands import run_salver
from tests.harness.conformance_cases import CLUSTER_SCOPED, cases_of, load, profile_config_map, stock_runtimes
from tests.harness.kube import KubeError
from tests.harness.manager import private_manager
from tests.harness.waiting import wait_for

# Each change of configuration is applied to the services so far, so the largest profiles come last.
PROFILES = ("gateway-paths", "knative-paths", "gateway", "knative", "standard")
THIRD_PARTY = ("istio-virtualservice", "gatewayapi-httproute", "knative-service", "keda-scaledobject", "otel-*")


@pytest.fixture(scope="module")
def stock(shared, tmp_path_factory):
    crds = [crd for name in THIRD_PARTY for path in (shared / "crds").glob(f"{name}.yaml") for crd in load(path)]
    for crd in crds:
        crd["spec"].pop("conversion", None)
    with private_manager(tmp_path_factory.mktemp("render"), objects=crds) as manager:
        for kind in CLUSTER_SCOPED:
            manager.kube.request("DELETE", manager.kube.path(kind))
        manager.kube.apply_all(stock_runtimes(shared))
        yield manager


def identity(obj):
    return obj["apiVersion"], obj["kind"], *key_of(obj)


def create_cases(kube, cases, prefix):
    """Creates each case's objects in their last form, and returns those that were admitted."""
    objects = []
    for case, steps in cases.items():
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": prefix + case}})
        for obj in {identity(obj): obj for step in steps.values() for obj in step if "delete" not in obj}.values():
            objects.append(obj)
            if "namespace" in obj["metadata"]:
                obj["metadata"]["namespace"] = prefix + case

    def is_admitted(obj):
        try:
            return kube.create(obj)
        except KubeError as error:
            assert error.status in (400, 403, 422), error.message
            return False

    # Runtimes and Secrets go first, so that no service is rendered without them.
    return list(filter(is_admitted, sorted(objects, key=lambda obj: obj["kind"].startswith("Inference"))))


def settled_children(manager, prefix, stand_ins):
    """What the manager has written once every workload has been reported ready."""
    kube, served = (
        manager.kube,
        [kind for kind in CHILD_KINDS if manager.kube.http.get(manager.kube.path(kind)).is_success],
    )

    def children():
        manager.settle()
        everything = [obj for kind in served for obj in kube.list(kind, "")]
        live = [obj for obj in everything if controller_of(obj) and key_of(obj).namespace.startswith(prefix)]
        answers = [(obj, stand_ins.status(obj)) for obj in live if identity(obj)[:2] in stand_ins.KINDS]
        for obj, status in answers:
            if status:
                kube.patch(kind_of(obj), key_of(obj).name, {"status": status}, key_of(obj).namespace, "status")
        return None if any(status for _, status in answers) else {identity(obj): obj for obj in live}

    return wait_for(children, 600)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("profile", PROFILES)
def test_render_agrees_with_the_manager(shared, stock, profile, tmp_path):
    kube, prefix, settings = stock.kube, f"{profile}--", profile_config_map(shared, profile)
    existing = tmp_path / "cluster.yaml"
    existing.write_text(to_yaml([settings, *(obj for kind in CLUSTER_SCOPED for obj in kube.list(kind))]))
    stand_ins = runpy.run_path(str(shared / "conformance/standins.py"))["StandIns"]()
    cases = {name: steps for name, steps in cases_of(shared, profile).items() if not name.startswith("deny-")}

    stock._set_config(settings["data"] | {"salver": None})
    objects = create_cases(kube, cases, prefix)
    live = settled_children(stock, prefix, stand_ins)
    result = run_salver("render", "-o", "json", "--with", existing, "-f", "-", stdin=to_yaml(objects))

    items = json.loads(result.stdout)["items"]
    rendered = {identity(obj): obj for obj in items if obj["kind"] not in ("Pod", "ConfigMap")}
    for name, obj in rendered.items():
        if any(target.get("tag") == "prev" for target in live.get(name, obj)["spec"].get("traffic", ())):
            del obj["spec"]["traffic"]  # A split names revisions, which only a cluster knows.
    assert sorted(live.keys() ^ rendered.keys()) == []
    assert [name for name, obj in rendered.items() if not satisfies(live[name], obj)] == []

    pods = [obj for obj in items if obj["kind"] == "Pod" and key_of(obj).namespace.startswith(f"{prefix}pod-")]
    for pod in pods:
        if deployment := live.get(("apps/v1", "Deployment", *key_of(pod))):
            admitted = kube.create({"apiVersion": "v1", "kind": "Pod"} | deployment["spec"]["template"], dryRun="All")
            assert satisfies(admitted, pod), key_of(pod)
            assert [len(admitted["spec"].get(part, ())) for part in ("initContainers", "containers", "volumes")] == [
                len(pod["spec"].get(part, ())) for part in ("initContainers", "containers", "volumes")
            ]
