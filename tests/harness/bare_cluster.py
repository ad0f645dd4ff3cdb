"""An API server with nothing but CRDs, for tests that install Salver or start a manager. No pod runs."""

import pytest

from salver import manifests
from serving.api.inference_service import INFERENCE_SERVICE
from tests.harness.commands import run_salver
from tests.harness.crds import light_crds
from tests.harness.manager import sklearn_service
from tests.harness.waiting import wait_for

WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_NAMESPACED = (
    "HorizontalPodAutoscaler",
    "Ingress",
    "Pod",
    "Deployment",
    "Service",
    "ConfigMap",
    "Secret",
    "Lease",
    "ServiceAccount",
    "PodDisruptionBudget",
)
_RUNTIMES = (
    "kserve-sklearnserver",
    "kserve-tritonserver",
    "salver-onnxserver",
    "kserve-huggingfaceserver-multinode",
    "default",
)
_ROLES = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


class BareCluster:
    def __init__(self, server):
        self.server = server
        self.kube = server.kube.within("kserve")
        self.kubeconfig = server.kubeconfig("manager")

    def salver(self, *arguments, succeeds=True):
        """The command's output."""
        result = run_salver(*arguments, f"--kubeconfig={self.kubeconfig}")
        assert (result.exit_code == 0) == succeeds, result.output
        return result.output

    def install(self, *arguments, succeeds=True):
        return self.salver("install", "--no-wait", *arguments, succeeds=succeeds)

    def drop_webhooks(self, namespace="default"):
        """So that a test can write what they would have to answer for."""
        for kind in WEBHOOK_KINDS:
            self.kube.request("DELETE", self.kube.path(kind))
        self.wait_unhooked(namespace)

    def wait_unhooked(self, namespace="default"):
        """The API server notices a little late that its webhooks have gone."""
        path = self.kube.path(INFERENCE_SERVICE, namespace=namespace)
        wait_for(lambda: self.kube.http.post(path, json=sklearn_service("probe"), params={"dryRun": "All"}).is_success)

    def installed(self):
        """Every object but Kubernetes' own, the CRDs and their instances, by kind, namespace and name."""
        objects = [obj for kind in (*WEBHOOK_KINDS, *_NAMESPACED) for obj in self.kube.list(kind, "")]
        objects += [obj for kind in _ROLES for obj in self.kube.list(kind, "", "!kubernetes.io/bootstrapping")]
        named = {(obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]): obj for obj in objects}
        return {key: obj for key, obj in named.items() if key[1] != "kube-system" and key[2] != "kubernetes"}

    def crds(self):
        """The metadata of each, by name."""
        accept = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        listed = self.kube.http.get(self.kube.path("CustomResourceDefinition"), headers=accept).json()["items"]
        return {crd["metadata"]["name"]: crd["metadata"] for crd in listed or ()}

    def remove_crds(self):
        self.kube.request("DELETE", self.kube.path("CustomResourceDefinition"))
        wait_for(lambda: not self.crds(), what="the CRDs to go")


def _few_runtimes():
    return [obj for obj in manifests.load("runtimes") if obj["metadata"]["name"] in _RUNTIMES]


@pytest.fixture
def bare_cluster(api_server, monkeypatch):
    """Whatever the test creates is erased after it. `salver install` applies the light CRDs, and few runtimes."""
    monkeypatch.setattr(manifests, "crds", light_crds)
    monkeypatch.setattr(manifests, "runtimes", _few_runtimes)
    cluster = BareCluster(api_server)
    api_server.reset()
    yield cluster
    api_server.reset()
    cluster.wait_unhooked()
