"""The CRDs and the webhooks, through a real API server. Tests of the schemas need the local cluster's CRDs."""

import subprocess

import pytest

from salver.local.binaries import CLUSTER
from serving.kube.objects import Kind
from tests.harness.crds import schemaless_crd
from tests.harness.kube import KubeError
from tests.harness.manager import sklearn_service
from tests.harness.waiting import wait_for


def test_misspelt_field_is_refused(local_cluster, kube):
    service = sklearn_service("typo")
    service["spec"]["predictor"]["model"]["resources"] = {"limit": {"cpu": "1"}}
    with pytest.raises(KubeError, match=r"spec\.predictor\.model\.resources\.limit"):
        kube.apply(service)


def test_kubectl_explains_our_fields_by_short_name(local_cluster, tmp_path):
    where = [f"--kubeconfig={local_cluster.kubeconfig}", f"--cache-dir={tmp_path}"]
    command = [CLUSTER.fetch() / "kubectl", *where, "explain", "isvc.spec.predictor.model"]
    text = wait_for(lambda: subprocess.run(command, capture_output=True, text=True).stdout)
    assert "A model for a ServingRuntime to serve." in text
    assert "The tag that replaces that of the runtime's image." in text


def test_refusal_lists_every_problem_with_its_fix(manager, kube):
    service = sklearn_service("wrong", annotations={"serving.kserve.io/autoscalerClass": "kedda"})
    service["spec"]["predictor"] |= {"minReplicas": 3, "maxReplicas": 2}
    with pytest.raises(KubeError) as refusal:
        kube.create(service)
    assert refusal.value.message.splitlines()[1:] == [
        '  - metadata.annotations[serving.kserve.io/autoscalerClass]: "kedda" is not an autoscaler class; '
        "did you mean keda?",
        "  - spec.predictor.maxReplicas: 2 is below minReplicas, which is 3; raise it, or lower minReplicas",
    ]


def test_manifest_that_only_defaulting_makes_valid(local_cluster, kube):
    service = sklearn_service("loose", annotations={"salver.dev/rollout-step": "5"})
    container = {
        "image": "mine",
        "resources": {"requests": {"cpu": 0.25}},
        "readinessProbe": {"httpGet": {"path": "/"}},
    }
    service["spec"]["transformer"] = {"containers": [container]}

    stored = kube.create(service, dryRun="All")

    [transformer] = stored["spec"]["transformer"]["containers"]
    assert (transformer["name"], transformer["resources"]["requests"]["cpu"]) == ("kserve-container", "250m")
    assert stored["metadata"]["finalizers"] == ["inferenceservice.finalizers"]
    assert any("did you mean salver.dev/rollout-steps?" in warning for warning in kube.warnings)


def test_runtimes_that_clash_are_caught_back_to_back(manager, kube):
    def runtime(name):
        spec = {
            "supportedModelFormats": [{"name": "mine", "autoSelect": True, "priority": 1}],
            "protocolVersions": ["v1"],
            "containers": [{"name": "kserve-container", "image": "mine"}],
        }
        return {
            "apiVersion": "serving.kserve.io/v1alpha1",
            "kind": "ServingRuntime",
            "metadata": {"name": name},
            "spec": spec,
        }

    kube.create(runtime("first"))
    with pytest.raises(KubeError, match="the runtime first also has priority 1 for mine"):
        kube.create(runtime("second"))


def test_local_model_cache_is_watched_once_enabled(manager, kube):
    kind = Kind("serving.kserve.io/v1alpha1", "LocalModelNamespaceCache", "localmodelnamespacecaches")
    cache = {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "LocalModelNamespaceCache",
        "metadata": {"name": "warm"},
        "spec": {"sourceModelUri": "gs://models", "nodeGroups": ["ssd"]},
    }
    kube.apply_all([schemaless_crd(kind), cache])

    with manager.configured(localModel={"enabled": True}):
        stored = kube.create(sklearn_service("cached"), dryRun="All")

    assert stored["metadata"]["annotations"]["internal.serving.kserve.io/localmodel-pvc-name"] == "warm-ssd"
