"""What `validate` finds in objects that a cluster admits."""

import json

import pytest

from salver.preview.admission import admit, known_kind
from tests.harness.commands import run_salver
from tests.harness.graphs import graph, node
from tests.harness.manager import config_map, parse_config

P, M = "spec.predictor", "spec.predictor.model"
MODE, STEPS = "serving.kserve.io/deploymentMode", "salver.dev/rollout-steps"
ON_DEMAND = {"salver.dev/model-loading": "on-demand"}
CONFIG = parse_config(config_map({})["data"])


def resource(kind, version="v1alpha1", *, spec, **metadata):
    return {"apiVersion": f"serving.kserve.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def service(annotations=None, *, labels=None, uri="s3://b/m", resources=None, spec=None, **predictor):
    model = {"modelFormat": {"name": "sklearn"}, "storageUri": uri, "resources": resources}
    spec = {"predictor": {"model": model} | predictor, **(spec or {})}
    return resource("InferenceService", "v1beta1", name="iris", annotations=annotations, labels=labels, spec=spec)


def parent(annotations=None, limit="1Gi"):
    return service(annotations, uri=None, resources={"limits": {"memory": limit}, "requests": {"memory": "1Mi"}})


def model(memory="1Mi", name="m", uri="s3://b/m", annotations=None):
    spec = {"inferenceService": "iris", "model": {"storageUri": uri, "framework": "sklearn", "memory": memory}}
    return resource("TrainedModel", name=name, annotations=annotations, spec=spec)


def runtime(annotations=None, **container):
    spec = {"containers": [{"name": "kserve-container", "image": "a", **container}]}
    return resource("ServingRuntime", name="r", annotations=annotations, spec=spec)


def router(annotations=None, **spec):
    obj = graph(node("Sequence", {"serviceUrl": "http://a/"}), annotations=annotations)
    return obj | {"spec": obj["spec"] | spec}


def transformer(annotations=None, **container):
    return {"transformer": {"annotations": annotations, "containers": [{"image": "a", **container}]}}


def findings(*objects):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    found = json.loads(run_salver("validate", "-o", "json", "-", stdin=text).stdout)["findings"]
    return [f"{each['severity']} {each['path']}: {each['cause']}; {each['fix']}" for each in found]


BIG_CANARY = {"name": "b", "model": {"modelFormat": {"name": "sklearn"}, "resources": {"requests": {"cpu": 3}}}}
DOWNLOADER = {"container": {"name": "a", "resources": {"requests": {"memory": "9Gi"}}}, "supportedUriFormats": []}

ERRORS = {
    "a request above the runtime's limit": (
        [service(resources={"requests": {"memory": "8Gi"}})],
        f"{M}.resources.requests[memory]: 8Gi is above the limit of 2Gi that the runtime kserve-sklearnserver sets",
    ),
    "a limit below the runtime's request": (
        [service(resources={"limits": {"memory": "512Mi"}})],
        f"{M}.resources.limits[memory]: 512Mi is below the request of 2Gi",
    ),
    "a canary's request": (
        [service(spec={"canary": [{"trafficPercent": 5, "predictor": BIG_CANARY}]})],
        "spec.canary[0].predictor.model.resources.requests[cpu]: 3 is above the limit of 1",
    ),
    "a request above its own limit": (
        [service(spec=transformer(resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}}))],
        "spec.transformer.containers[0].resources.requests[cpu]: 2 is above the limit of 1",
    ),
    "a request above the ConfigMap's limit": (
        [resource("ClusterStorageContainer", name="c", spec=DOWNLOADER)],
        "spec.container.resources.requests[memory]: 9Gi is above the limit of 1Gi that storageInitializer",
    ),
    "a GPU with no limit": ([service(resources={"requests": {"nvidia.com/gpu": 1}})], "only with an equal limit"),
    "half a GPU": ([service(resources={"limits": {"nvidia.com/gpu": 0.5}})], "0.5 is not a whole number"),
    "thousandths of a byte": ([service(resources={"limits": {"memory": "512m"}})], "0.512 bytes, since m means"),
    "memory with no unit": ([runtime(resources={"limits": {"memory": 512}})], "512 is only 512 bytes"),
    "millions of cores": ([router(resources={"limits": {"cpu": "500M"}})], "500M is 500,000,000 cores"),
    "too many percent": ([service(canaryTrafficPercent=150)], f"{P}.canaryTrafficPercent: 150 is out of range"),
    "negative percent": ([service(canaryTrafficPercent=-1)], f"{P}.canaryTrafficPercent: -1 is out of range"),
    "an empty batch": ([service(batcher={"maxBatchSize": 0})], f"{P}.batcher.maxBatchSize: 0 is below 1"),
    "no target": ([service(scaleTarget=0)], f"{P}.scaleTarget: 0 is below 1"),
    "no such port": ([runtime(ports=[{"containerPort": 80800}])], "ports[0].containerPort: 80800 is out of range"),
    "a router's timeout": ([router(routerTimeouts={"serverRead": -1})], "routerTimeouts.serverRead: -1 is negative"),
    "one slash": ([service(uri="s3:/bucket/key")], f"{M}.storageUri: does not start with s3://"),
    "no colon": ([service(uri=None, storageUris=[{"uri": "gs//b/m"}])], "[0].uri: does not start with gs://"),
    "three slashes": ([service(uri="s3:///bucket/key")], "names no bucket"),
    "no owner": ([service(uri="hf://gpt2")], "write it like hf://owner/model"),
    "a block scalar's line break": ([service(uri="s3://b/m\n")], "ends with a space or a line break"),
    "a URI in a variable": (
        [service(spec=transformer(env=[{"name": "STORAGE_URI", "value": "https://me:pw@host:x/m"}]))],
        "containers[0].env[0].value: has no valid host and port",
    ),
    "a model's bucket": ([parent(), model(uri="s3://my bucket/m")], "spec.model.storageUri: names no bucket"),
    "a model's thousandths of a byte": ([parent(), model("512m")], "did you mean 512Mi?"),
    "a model that is too large": (
        [parent(ON_DEMAND), model("2Gi")],
        "2Gi is more than iris's memory limit of 1Gi",
    ),
    "models that do not fit together": (
        [parent(), model("600Mi", "a"), model("600Mi", "b"), model("400Mi", "c")],
        "600Mi does not fit, since the models before it take 600Mi of iris's memory limit of 1Gi",
    ),
    "a parent with no limit": ([service(uri=None), model()], "iris sets no memory limit of its own"),
    "keys as a label": ([service(labels={"salver.dev/auth-secret": "k"})], "has no effect as a label"),
    "privacy as an annotation": ([service({"networking.kserve.io/visibility": "cluster-local"})], "metadata.labels"),
}
WARNINGS = {
    "a tiny request, with which a pod runs": ([service(resources={"requests": {"memory": "1M"}})], "is only 1,000,000"),
    "a misplaced wish to be public": ([service({"networking.kserve.io/visibility": "exposed"})], "as an annotation"),
    "keys as a label too": (
        [service({"salver.dev/auth-secret": "k"}, labels={"salver.dev/auth-secret": "k"})],
        "as a label",
    ),
    "cores that may be thousandths": ([runtime(resources={"limits": {"cpu": 500}})], "500 is 500 cores"),
    "no scheme": ([service(uri="bucket/key")], "has no scheme"),
    "a rollout with no steps": ([service({"salver.dev/rollout-min-requests": "9"})], f"without {STEPS}"),
    "a rollout of a component": ([service(spec=transformer({STEPS: "10"}))], "has no effect on a component"),
    "a rollout under Knative": ([service({STEPS: "10", MODE: "Knative"})], "has no effect in Knative mode"),
    "Knative's autoscaler without it": ([service({"autoscaling.knative.dev/target": "1"})], "in Standard mode"),
    "a timeout for what never sleeps": ([service({"salver.dev/idle-timeout": "1m"})], "nothing scales to zero"),
    "failures with no logger": ([service({"salver.dev/log-failures": "true"})], "without a logger"),
    "a gang of one": ([service({"salver.dev/gang-scheduler": "volcano"})], "without workerSpec"),
    "a booking with no class": ([service({"salver.dev/provisioning-timeout": "1h"})], "without salver.dev/provisi"),
    "a booking for a router": ([router({"salver.dev/provisioning-class": "check-capacity"})], "no effect on a graph"),
    "a misspelt key of KServe's": ([service({"serving.kserve.io/deployment-mode": "Knative"})], f"mean {MODE}?"),
    "a store's endpoint on a service": ([service({"serving.kserve.io/s3-endpoint": "a"})], "move it to the Secret"),
    "copies of an eager model": ([parent(), model(annotations={"salver.dev/min-copies": "2"})], "loads every model"),
    "a stopped model": ([parent(), model(annotations={"serving.kserve.io/stop": "true"})], "on a TrainedModel"),
    "a runtime's own metadata": ([runtime({"salver.dev/idle-timeout": "1m"})], "move it to spec.annotations"),
}
FAULTLESS = {
    "a default limit gives way to a request": [service(spec=transformer(resources={"requests": {"memory": "64Gi"}}))],
    "gibibytes that come to a fraction of a byte": [service(resources={"limits": {"memory": "2.1Gi"}})],
    "the ends of each range": [service(canaryTrafficPercent=0, timeout=0, batcher={"maxBatchSize": 1})],
    "models on demand share their memory": [parent(ON_DEMAND), model("1Gi", "a"), model("1Gi", "b")],
    "a small model": [parent(), model("100Ki")],
    "one component that sleeps": [service({"salver.dev/idle-timeout": "1m"}, minReplicas=0, spec=transformer())],
}


@pytest.mark.parametrize(("objects", "words"), ERRORS.values(), ids=list(ERRORS))
def test_what_cannot_work_is_an_error_though_admitted(objects, words):
    [finding] = findings(*objects)
    assert finding.startswith("error")
    assert words in finding
    assert admit(known_kind(objects[-1]), objects[-1], CONFIG).stored


@pytest.mark.parametrize(("objects", "words"), WARNINGS.values(), ids=list(WARNINGS))
def test_what_looks_wrong_is_a_warning(objects, words):
    [finding] = findings(*objects)
    assert finding.startswith("warning")
    assert words in finding


def test_a_wrong_unit_hides_nothing_of_another_resource():
    found = findings(service(resources={"requests": {"memory": "8Gi"}, "limits": {"cpu": "500M"}}))
    assert sorted(each.split(":")[0] for each in found) == [
        f"error {M}.resources.limits[cpu]",
        f"error {M}.resources.requests[memory]",
    ]


@pytest.mark.parametrize("objects", FAULTLESS.values(), ids=list(FAULTLESS))
def test_faultless(objects):
    assert findings(*objects) == []
