"""What holds for every pod, whichever features it combines."""

import copy
import json

import jsonpatch
from hypothesis import event, given
from hypothesis import strategies as st

from serving.plan.pod import mutate_pod
from serving.render.injection.inputs import InjectionError
from tests.harness.pods import account, inputs, model_pod, secret, storage_container
from tests.harness.strategies import seeded
from webhooks.review import patch

TEXT = st.text("a/:,'{}1 ", max_size=6)


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def one_of(*values):
    return st.sampled_from(values)


def container(name):
    return some(
        env=st.lists(
            st.builds(dict, name=one_of("STORAGE_URI", "USER_PORT", "MODEL_INIT_MODE"), value=TEXT),
            unique_by=lambda variable: variable["name"],
        ),
        ports=one_of([], [{"name": "h2c", "containerPort": 9000}]),
        volumeMounts=one_of([], [{"name": "own", "mountPath": "/own"}]),
        securityContext=one_of({}, {"runAsUser": 0}, {"privileged": True}, {"capabilities": {"add": ["NET_ADMIN"]}}),
        readinessProbe=one_of({"exec": {}}, {"httpGet": {"port": "h2c"}}, {"tcpSocket": {"port": 80}}),
        resources=one_of({}, {"limits": {"nvidia.com/gpu": "1"}}),
        fieldOfTomorrow=TEXT,
    ).map(lambda fields: {"name": name, **fields})


SCHEMES = one_of("s3://", "pvc://claim/", "oci://", "oci+native://", "oci+fetch://", "<scheme-placeholder>://", "")
PULLER = {"agent": "true", "modelDir": "/mnt/models", "configVolumeName": "models"}
PODS = st.builds(
    model_pod,
    st.none() | st.builds(str.__add__, SCHEMES, TEXT),
    internal=st.builds(
        dict.__or__,
        one_of({}, {}, PULLER),
        some(
            **dict.fromkeys(["logger", "batcher", "storage-spec", "confidential-enabled"], st.just("true")),
            **{"storage-spec-param": st.just('{"type": "s3", "bucket": "b"}') | TEXT},
            **{"logger-metadata-annotations": TEXT},
        ),
    ),
    annotations=some(
        **{
            "storage.kserve.io/readonly": one_of("false", "no"),
            "serving.kserve.io/gke-accelerator": TEXT,
            "serving.kserve.io/storage-initializer-uid": TEXT,
            "serving.kserve.io/enable-metric-aggregation": one_of("true", ""),
            "sidecar.istio.io/interceptionMode": st.just("REDIRECT"),
            "sidecar.istio.io/status": st.just('{"containers": ["istio-proxy"]}') | TEXT,
        }
    ),
    containers=st.tuples(
        one_of("kserve-container", "worker-container").flatmap(container),
        *(st.none() | container(name) for name in ("transformer-container", "queue-proxy", "istio-proxy")),
    ).map(lambda containers: [each for each in containers if each]),
)
SECRETS = {
    "s3": {"awsSecretAccessKey": "hunter2", "AWS_CA_BUNDLE_CONFIGMAP": "ca"},
    "gcs": {"gcloud-application-credentials.json": "hunter2"},
    "gcs-2": {"gcloud-application-credentials.json": "hunter2"},
    "azure": {"AZURE_CLIENT_ID": "hunter2"},
    "https": {"https-host": "host", "headers": "hunter2"},
    "hdfs": {"HDFS_NAMENODE": "hunter2"},
}
RENAMING = storage_container("own", {"prefix": "s3"}, container={"name": "own", "env": [{"name": "A", "value": "b"}]})
INPUTS = st.builds(
    lambda names, downloaders, **config: inputs(
        account(*names), *(secret(name, data) for name, data in SECRETS.items()), *downloaders, **config
    ),
    st.lists(one_of(*SECRETS), max_size=4),
    one_of([], [RENAMING]),
    storageInitializer=some(ociModelMode=one_of("modelcar", "native"), uidModelcar=st.just(1010)),
    logger=some(caBundle=st.just("ca"), storage=st.just({"serviceAccountName": "default"})),
    salver=some(podSecurity=st.just("restricted")),
)


@seeded(200)
@given(PODS, INPUTS)
def test_mutation(pod, given):
    before = copy.deepcopy(pod)
    try:
        mutated = mutate_pod(pod, given)
    except InjectionError:
        event("refused")
        return

    assert pod == before, "the argument is left alone"
    assert patch(mutated, mutate_pod(mutated, given)).operations == (), "a second admission changes nothing"
    assert jsonpatch.apply_patch(pod, list(patch(pod, mutated).operations)) == mutated, "the patch is the change"
    assert "hunter2" not in json.dumps(mutated), "secrets stay in their Secrets"

    spec = mutated["spec"]
    containers = spec["containers"] + spec.get("initContainers", [])
    volumes = [volume["name"] for volume in spec.get("volumes", [])]
    assert distinct(volumes) and distinct([each["name"] for each in containers])
    for each in containers:
        mounts = each.get("volumeMounts", [])
        assert distinct([mount["mountPath"] for mount in mounts])
        assert {mount["name"] for mount in mounts} <= {"own", *volumes}


def distinct(values):
    return len(set(values)) == len(values)
