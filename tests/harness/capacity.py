"""A service on a manager, with the controllers of the capacity systems played by the test."""

from datetime import UTC, datetime, timedelta

from tests.harness.kube import load_yaml
from tests.harness.manager import sklearn_service
from tests.harness.waiting import wait_for


def single_node(name="llm", **metadata):
    return sklearn_service(name, **metadata)


def multi_node(name="llm", *, labels=None, annotations=None, **predictor):
    """A head and two workers, with one GPU each."""
    [service] = load_yaml(
        """
        apiVersion: serving.kserve.io/v1beta1
        kind: InferenceService
        spec:
          predictor:
            model:
              modelFormat: {name: huggingface}
              storageUri: oci://weights:v1
              resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: "1", memory: 1Gi}}
            workerSpec:
              pipelineParallelSize: 3
              containers:
              - name: worker-container
                resources: {requests: {cpu: "2", memory: 4Gi}, limits: {cpu: "2", memory: 4Gi}}
        """
    )
    annotations = {"serving.kserve.io/autoscalerClass": "none", **(annotations or {})}
    service["metadata"] = {"name": name, "labels": labels or {}, "annotations": annotations}
    service["spec"]["predictor"] |= predictor
    return service


def condition(type_, status="True", reason="", message=""):
    return {"type": type_, "status": status, "reason": reason or type_, "message": message, "lastTransitionTime": at()}


def at(seconds=0):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


class Site:
    """One namespace with one service, `llm`."""

    HEAD, WORKERS = "llm-predictor", "llm-predictor-worker"

    def __init__(self, manager, namespace):
        self.manager, self.namespace, self.kube = manager, namespace, manager.kube.within(namespace)

    def deployment(self, name=HEAD):
        return wait_for(lambda: self.kube.get("Deployment", name), what=f"the Deployment {name}")

    def template(self, name=HEAD):
        return self.deployment(name)["spec"]["template"]

    def names(self, kind):
        return sorted(each["metadata"]["name"] for each in self.kube.list(kind))

    def change_model(self, uri):
        self.kube.patch("InferenceService", "llm", {"spec": {"predictor": {"model": {"storageUri": uri}}}})

    def annotate(self, annotations):
        self.kube.patch("InferenceService", "llm", {"metadata": {"annotations": annotations}})

    def make_pod(self, deployment=HEAD, *, labels=None, **spec):
        """As its ReplicaSet would, through admission."""
        template = self.template(deployment)
        metadata = {key: template["metadata"].get(key, {}) for key in ("labels", "annotations")}
        metadata["labels"] |= labels or {}
        pod = {"metadata": metadata | {"generateName": f"{deployment}-"}, "spec": template["spec"] | spec}
        return self.kube.create({"apiVersion": "v1", "kind": "Pod", **pod})

    def make_gang(self, **options):
        return [self.make_pod(name, **options) for name in (self.HEAD, self.WORKERS, self.WORKERS)]

    def place(self, *pods):
        for pod in pods:
            name = pod["metadata"]["name"]
            binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": "node"}}
            self.kube.request("POST", self.kube.path("Pod", name, subresource="binding"), binding)

    def remove(self, *pods):
        for pod in pods:
            self.kube.delete("Pod", pod["metadata"]["name"], gracePeriodSeconds=0)

    def set_status(self, obj, *conditions, subresource="status", **fields):
        name = obj["metadata"]["name"]
        path = self.kube.path(obj["kind"], name, subresource=subresource, api_version=obj["apiVersion"])
        body = {"status": {"conditions": list(conditions), **fields}}
        self.kube.request("PATCH", path, body, "application/merge-patch+json")

    def stall(self, name=HEAD, *, available=False):
        """What the Deployment controller reports after ten minutes without progress."""
        deployment = self.deployment(name)
        self.set_status(
            deployment,
            condition("Available", str(available), "MinimumReplicas" + ("Available" if available else "Unavailable")),
            condition("Progressing", "False", "ProgressDeadlineExceeded", "The ReplicaSet has timed out."),
            observedGeneration=deployment["metadata"]["generation"],
            **dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), int(available)),
        )

    def condition(self, type_):
        return self.kube.condition("InferenceService", "llm", type_)

    def expect(self, type_, status, reason=None, *words):
        """Wait for a condition of the service, with each of `words` in its message."""

        def holds():
            found = self.condition(type_)
            assert (found.get("status"), found.get("reason") if reason else None) == (status, reason), found
            assert all(word in found.get("message", "") for word in words), found
            return found

        return wait_for(holds, what=f"{type_}={status}")

    def expect_no_writes(self):
        """Once settled, a pass that is forced by a change of no consequence writes nothing."""
        self.manager.settle(self.namespace)
        before = self.manager.writes(self.namespace)
        self.kube.patch("InferenceService", "llm", {"metadata": {"labels": {"salver.dev/poke": str(len(before))}}})
        self.manager.settle(self.namespace)
        assert self.manager.writes(self.namespace)[len(before) :] == []
