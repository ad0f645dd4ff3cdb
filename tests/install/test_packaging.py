"""Kustomize, Helm and `salver install` are three ways to the same objects."""

import json
import os
import re
from importlib.metadata import version

import pytest

from salver import manifests
from salver.install.bundle import RUNTIME_KINDS, Options, bundle, describe

ROOT = manifests.root()


def comparable(objects):
    """By name, with the ConfigMap's JSON parsed, and without what only some of the three ways carry."""
    found = {}
    for obj in objects:
        if obj["kind"] in ("Namespace", "CustomResourceDefinition"):
            continue
        if obj["kind"] == "ConfigMap":
            obj["data"] = {key: json.loads(text) for key, text in obj["data"].items()}
        if obj["kind"] in RUNTIME_KINDS:
            obj["metadata"].pop("namespace", None)  # Kustomize takes them for namespaced; the API server drops this.
        annotations = obj["metadata"].setdefault("annotations", {})
        annotations.pop("helm.sh/resource-policy", None)
        found[describe(obj)] = obj
    return found


def helm_template(packaging, namespace, *settings):
    flags = [f"--set={setting}" for setting in settings]
    return packaging.template(packaging.manifests, f"--namespace={namespace}", *flags)


def kustomization(folder, **fields):
    (folder / "kustomization.yaml").write_text(json.dumps(fields))
    return folder


VARIANTS = {
    "base": ("base", [], Options()),
    "istio-gateway": ("overlays/istio-gateway", ["istioGateway=true"], Options(istio_gateway=True)),
    "restricted": ("overlays/restricted", ["restricted=true"], Options(restricted=True)),
    "single-namespace": ("overlays/single-namespace", ["singleNamespace=true"], Options(single_namespace=True)),
}


@pytest.mark.parametrize(("folder", "settings", "options"), VARIANTS.values(), ids=list(VARIANTS))
def test_all_three_agree(packaging, folder, settings, options):
    expected = comparable(bundle(options))
    assert comparable(packaging.kustomize(packaging.manifests / folder)) == expected
    assert comparable(helm_template(packaging, "kserve", *settings)) == expected


def test_helm_moves_to_another_namespace_and_registry(packaging):
    settings = ["image.registry=registry.test:5000/ml", "image.tag=7", "singleNamespace=true", "istioGateway=true"]
    expected = bundle(Options("123", "registry.test:5000/ml", "7", single_namespace=True, istio_gateway=True))
    assert not re.search(r'"salver/|"kserve"|kserve/\S+-gateway', json.dumps(expected))
    assert comparable(helm_template(packaging, "123", *settings)) == comparable(expected)


def test_kustomize_moves_a_single_namespace_install(packaging, tmp_path):
    overlay = os.path.relpath(packaging.manifests / "overlays/single-namespace", tmp_path)
    built = comparable(packaging.kustomize(kustomization(tmp_path, namespace="team", resources=[overlay])))
    expected = comparable(bundle(Options("team", single_namespace=True)))
    for objects in (built, expected):
        del objects["ConfigMap team/inferenceservice-config"]  # Kustomize cannot reach the gateways in its JSON.
    assert built == expected


def test_kustomize_moves_every_image_outside_the_config(packaging, tmp_path):
    base = os.path.relpath(packaging.manifests / "base", tmp_path)
    names = ("manager", "model-server", "storage-initializer")
    images = [{"name": f"salver/{name}", "newName": f"registry.test/{name}"} for name in names]
    built = comparable(packaging.kustomize(kustomization(tmp_path, resources=[base], images=images)))
    expected = comparable(bundle(Options(registry="registry.test")))
    for objects in (built, expected):
        del objects["ConfigMap kserve/inferenceservice-config"]  # Kustomize cannot reach the images in its JSON.
    assert built == expected


def test_helm_values_reach_the_pod_and_the_config(packaging):
    settings = ["manager.replicas=3", "manager.args={--zap-devel}", "activator.pod.nodeSelector.pool=system"]
    objects = comparable(helm_template(packaging, "kserve", *settings, "config.ingress.ingressDomain=models.test"))

    expected = comparable(bundle(Options()))
    manager = expected["Deployment kserve/kserve-controller-manager"]["spec"]
    manager["replicas"] = 3
    manager["template"]["spec"]["containers"][0]["args"].append("--zap-devel")
    expected["Deployment kserve/salver-activator"]["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "system"}
    expected["ConfigMap kserve/inferenceservice-config"]["data"]["ingress"]["ingressDomain"] = "models.test"
    assert objects == expected


def test_keep_models_leaves_out_whatever_reaches_a_pod_template(packaging):
    expected = [obj for obj in bundle(Options()) if obj["kind"] not in ("ConfigMap", *RUNTIME_KINDS)]
    assert comparable(packaging.kustomize(packaging.manifests / "overlays/keep-models")) == comparable(expected)


@pytest.mark.peer
def test_kustomize_builds_the_real_crds_too(packaging):
    built = packaging.kustomize(ROOT / "base")
    assert comparable(built) == comparable(bundle(Options()))
    crds = {describe(obj): obj["spec"] for obj in built if obj["kind"] == "CustomResourceDefinition"}
    assert crds == {describe(crd): crd["spec"] for crd in manifests.crds()}


def test_kustomize_lists_every_crd():
    [listing] = manifests.load("crds/kustomization.yaml")
    assert sorted(listing["resources"]) == sorted(f"{crd['spec']['names']['plural']}.yaml" for crd in manifests.crds())


def test_every_version_is_the_packages():
    [chart] = manifests.load("Chart.yaml")
    tags = {tag for file in ROOT.rglob("*.yaml") for tag in re.findall(r"\bsalver/[a-z-]+:([\w.-]+)", file.read_text())}
    assert tags | {chart["version"], chart["appVersion"]} == {version("salver")}
