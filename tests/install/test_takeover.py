"""`salver install` over a KServe shaped like Kubeflow's. test_rehearsal.py uses the real one."""

import json
import threading
from datetime import UTC, datetime

import pytest

from tests.harness.kube import load_yaml
from tests.harness.manager import sklearn_service

MANAGER = "kserve-controller-manager"
WEBHOOKS = "inferenceservice.serving.kserve.io"
LEASE = "kserve-controller-manager-leader-lock"

KSERVE = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: kserve-controller-manager}
spec:
  selector: {matchLabels: {app: kserve, control-plane: kserve-controller-manager}}
  template:
    metadata:
      labels: {app: kserve, control-plane: kserve-controller-manager, team: platform}
    spec:
      serviceAccountName: kserve-controller-manager
      nodeSelector: {pool: system}
      containers:
      - {name: kube-rbac-proxy, image: proxy, ports: [{name: https, containerPort: 8443}]}
      - name: manager
        image: kserve/kserve-controller:v0.20.0
        command: [/manager]
        args: [--metrics-addr, "127.0.0.1:8080", --leader-elect, --zap-encoder, console]
        env: [{name: SYSTEM_NAMESPACE, value: knative}]
        resources: {limits: {cpu: 100m}}
        volumeMounts: [{name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs}]
      volumes: [{name: cert, secret: {secretName: kserve-webhook-server-cert}}]
---
apiVersion: v1
kind: Service
metadata: {name: kserve-webhook-server-service}
spec:
  selector: {app: kserve, control-plane: kserve-controller-manager}
  ports: [{port: 443, targetPort: webhook-server}]
---
apiVersion: v1
kind: Secret
metadata: {name: kserve-webhook-server-cert}
stringData: {tls.crt: issued by cert-manager}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: inferenceservice-config}
data: {deploy: '{"defaultDeploymentMode": "Serverless"}'}
---
apiVersion: serving.kserve.io/v1alpha1
kind: ClusterServingRuntime
metadata: {name: kserve-tritonserver}
spec: {containers: [{name: kserve-container, image: triton}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: inferenceservice.serving.kserve.io
  annotations: {cert-manager.io/inject-ca-from: kubeflow/serving-cert}
webhooks:
- name: inferenceservice.kserve-webhook-server.pod-mutator
  clientConfig:
    service: {name: kserve-webhook-server-service, namespace: kubeflow, path: /mutate-pods}
    caBundle: Y2E=
  namespaceSelector: {matchLabels: {serving: enabled}}
  admissionReviewVersions: [v1beta1]
  sideEffects: None
"""


@pytest.fixture
def kubeflow(bare_cluster):
    kube = bare_cluster.kube.add_namespace("kubeflow")
    for obj in load_yaml(KSERVE):
        # Field managers are sorted by second and then by name, so with this name Salver's always comes after.
        kube.apply(obj, manager="kubectl")
    return kube


def lease(holder, seconds):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": spec}


def test_salver_takes_the_place_of_kserves_manager(bare_cluster, kubeflow):
    theirs = [
        {"op": "add", "path": "/spec/versions/0/deprecated", "value": True},
        {"op": "add", "path": "/metadata/labels", "value": {}},
    ]
    crd = kubeflow.patch("CustomResourceDefinition", "trainedmodels.serving.kserve.io", theirs, type="json")
    before = bare_cluster.installed()

    assert "Replacing KServe" in bare_cluster.install()

    after = bare_cluster.installed()
    old, new = (objects["Deployment", "kubeflow", MANAGER]["spec"] for objects in (before, after))
    [container] = new["template"]["spec"]["containers"]
    assert new["selector"] == old["selector"]
    assert new["template"]["metadata"]["labels"].items() >= old["template"]["metadata"]["labels"].items()
    assert new["template"]["spec"]["nodeSelector"] == {"pool": "system"}
    assert old["template"]["spec"]["volumes"][0] in new["template"]["spec"]["volumes"]
    assert container["args"] == [
        "--leader-elect",
        "--metrics-addr=:8443",
        "--secure-metrics",
        "--zap-encoder",
        "console",
    ]
    assert {"name": "SYSTEM_NAMESPACE", "value": "knative"} in container["env"]
    assert "cpu" not in container["resources"]["limits"]

    untouched = [key for key in before if key[0] in ("ConfigMap", "Secret")]
    assert kubeflow.get("CustomResourceDefinition", crd["metadata"]["name"])["spec"] == crd["spec"]
    assert "app.kubernetes.io/part-of" not in bare_cluster.crds()[crd["metadata"]["name"]].get("labels", {})
    assert [after[key] for key in untouched] == [before[key] for key in untouched]
    assert [runtime["metadata"]["name"] for runtime in kubeflow.list("ClusterServingRuntime")] == [
        "kserve-tritonserver"
    ]

    webhooks = {hook["name"]: hook for hook in kubeflow.get("MutatingWebhookConfiguration", WEBHOOKS)["webhooks"]}
    assert {hook["clientConfig"]["caBundle"] for hook in webhooks.values()} == {"Y2E="}
    assert webhooks["inferenceservice.kserve-webhook-server.pod-mutator"]["namespaceSelector"] == {
        "matchLabels": {"serving": "enabled"}
    }

    bare_cluster.install()
    assert bare_cluster.installed() == after


def test_hardening_adds_one_setting_and_no_routing(bare_cluster, kubeflow):
    bare_cluster.install("--restricted")
    data = kubeflow.get("ConfigMap", "inferenceservice-config")["data"]
    assert {key: json.loads(text) for key, text in data.items()} == {
        "deploy": {"defaultDeploymentMode": "Serverless"},
        "salver": {"podSecurity": "restricted"},
    }


def test_it_refuses_while_kserve_runs_in_another_namespace(bare_cluster, kubeflow):
    before = bare_cluster.installed()
    assert "KServe runs in namespace kubeflow" in bare_cluster.install("--namespace=kserve", succeeds=False)
    assert "is KServe's" in bare_cluster.salver("uninstall", "--yes", succeeds=False)
    assert bare_cluster.installed() == before


def test_moving_away_from_a_stopped_kserve_needs_its_settings_and_not_its_certificate(bare_cluster, kubeflow):
    kubeflow.patch("Deployment", MANAGER, {"spec": {"replicas": 0}})
    assert "trust Certificate kubeflow/serving-cert" in bare_cluster.install("--namespace=kserve", succeeds=False)

    bare_cluster.drop_webhooks()
    kubeflow.create(sklearn_service("iris"))
    assert "or copy it to kserve first" in bare_cluster.install("--namespace=kserve", succeeds=False)


def test_it_refuses_while_a_lease_elsewhere_is_being_renewed(bare_cluster):
    kube, done = bare_cluster.kube.within("default"), threading.Event()

    def renew():
        while not done.wait(0.1):
            kube.apply(lease("renamed-manager", seconds=60))

    kube.apply(lease("renamed-manager", seconds=60))
    holder = threading.Thread(target=renew)
    holder.start()
    try:
        assert "renamed-manager leads from namespace default" in bare_cluster.install(succeeds=False)
    finally:
        done.set()
        holder.join()

    kube.apply(lease("renamed-manager", seconds=1))
    bare_cluster.install()
    assert bare_cluster.kube.get("Deployment", MANAGER)
