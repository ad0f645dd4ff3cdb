"""How a pod gets the model of `storageUri`, and the credentials to download it."""

import hashlib
import json
import subprocess
from dataclasses import replace

import pytest

from serving.plan.pod import mutate_pod
from serving.render.injection.inputs import INTERNAL, InjectionError
from tests.harness.pods import RESOURCES, account, environment_of, inputs, model_pod, secret, storage_container

HUGGING_FACE = {
    "HF_HUB_ENABLE_HF_TRANSFER": "1",
    "HF_XET_HIGH_PERFORMANCE": "1",
    "HF_XET_NUM_CONCURRENT_RANGE_GETS": "8",
}
S3_KEYS = {"awsAccessKeyID": "id", "awsSecretAccessKey": "key"}


def initializer(pod, given):
    [container] = mutate_pod(pod, given)["spec"]["initContainers"]
    return container


def credentials(pod, given):
    return {name: value for name, value in environment_of(initializer(pod, given)).items() if name not in HUGGING_FACE}


def test_a_download_shares_a_volume_with_the_server():
    mount = {"name": "kserve-provision-location", "mountPath": "/mnt/models"}
    assert mutate_pod(model_pod("gs://models/iris"), inputs())["spec"] == {
        "containers": [{"name": "kserve-container", "image": "server", "volumeMounts": [mount | {"readOnly": True}]}],
        "initContainers": [
            {
                "name": "storage-initializer",
                "image": "initializer",
                "args": ["gs://models/iris", "/mnt/models"],
                "env": [{"name": name, "value": value} for name, value in HUGGING_FACE.items()],
                "resources": RESOURCES,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [mount],
            }
        ],
        "volumes": [{"name": "kserve-provision-location", "emptyDir": {}}],
    }


def test_a_cached_model_is_mounted_from_the_nodes_claim():
    cache = {"localmodel-sourceuri": "hf://org/llm", "localmodel-pvc-name": "cache"}
    pod = model_pod("hf://org/llm/fp8", internal=cache, labels={f"{INTERNAL}localmodel": "llm"})
    spec = mutate_pod(pod, inputs())["spec"]
    assert spec["volumes"] == [{"name": "kserve-pvc-source", "persistentVolumeClaim": {"claimName": "cache"}}]
    key = hashlib.sha256(b"hf://org/llm").hexdigest()[:16]
    assert spec["containers"][0]["volumeMounts"][0]["subPath"] == f"models/{key}/fp8"
    assert "initContainers" not in spec


CREDENTIALS = {
    "S3: an annotation beats a key, and a scheme beats use-https": (
        secret(
            "s",
            S3_KEYS | {"AWS_DEFAULT_REGION": "from-key", "S3_USE_HTTPS": "1", "S3_ENDPOINT": " HTTP://minio:9000\n"},
            {"serving.kserve.io/s3-region": "from-annotation"},
        ),
        {
            "AWS_ACCESS_KEY_ID": ("s", "awsAccessKeyID"),
            "AWS_SECRET_ACCESS_KEY": ("s", "awsSecretAccessKey"),
            "S3_USE_HTTPS": "0",
            "S3_ENDPOINT": "minio:9000",
            "AWS_ENDPOINT_URL": "HTTP://minio:9000",
            "AWS_DEFAULT_REGION": "from-annotation",
        },
    ),
    "Azure: only keys that exist are referred to": (
        secret("s", {"AZ_CLIENT_ID": "old", "AZURE_CLIENT_ID": "new", "AZURE_ACCOUNT_NAME": "a"}),
        {"AZURE_CLIENT_ID": ("s", "AZ_CLIENT_ID"), "AZURE_ACCOUNT_NAME": ("s", "AZURE_ACCOUNT_NAME")},
    ),
    "HTTPS: the headers stay in the Secret": (
        secret("s", {"https-host": "models.example\n", "headers": '{"Authorization": "x"}'}),
        {"models.example-headers": ("s", "headers")},
    ),
    "Hugging Face": (secret("s", {"HF_TOKEN": "x"}), {"HF_TOKEN": ("s", "HF_TOKEN")}),
    "a Secret for something else": (secret("s", {".dockerconfigjson": "{}"}), {}),
}


@pytest.mark.parametrize(("given", "expected"), CREDENTIALS.values(), ids=list(CREDENTIALS))
def test_credentials(given, expected):
    assert credentials(model_pod("s3://m/iris"), inputs(account("s"), given)) == expected


@pytest.mark.parametrize("key", ["gcloud-application-credentials.json", "HDFS_NAMENODE"])
def test_two_secrets_for_one_store_are_mounted_once(key):
    given = inputs(account("a", "b"), secret("a", {key: "x"}), secret("b", {key: "y"}))
    spec = mutate_pod(model_pod("gs://m/iris"), given)["spec"]
    assert [volume["secret"] for volume in spec["volumes"] if "secret" in volume] == [{"secretName": "a"}]
    assert len(spec["initContainers"][0]["volumeMounts"]) == 2


@pytest.mark.parametrize(("namespace", "config_map"), [("kserve", "corporate"), ("team", "global-ca-bundle")])
def test_the_ca_bundle_is_the_original_only_in_the_managers_namespace(namespace, config_map):
    given = replace(inputs(storageInitializer={"caBundleConfigMapName": "corporate"}), namespace=namespace)
    assert credentials(model_pod("s3://m/iris"), given) == {
        "CA_BUNDLE_CONFIGMAP_NAME": config_map,
        "CA_BUNDLE_VOLUME_MOUNT_POINT": "/etc/ssl/custom-certs",
    }


def spec_pod(key=None, **parameters):
    internal = {"storage-spec": "true", "storage-spec-param": json.dumps(parameters)}
    return model_pod("<scheme-placeholder>://iris", internal=internal | ({"storage-spec-key": key} if key else {}))


def test_a_type_parameter_does_not_hide_the_entry():
    entry = json.dumps({"bucket": "models", "cabundle_configmap": "ca", "anonymous": True})
    container = initializer(spec_pod(type="s3"), inputs(secret("storage-config", {"default_s3": entry})))
    assert container["args"] == ["s3://models/iris", "/mnt/models"]
    assert environment_of(container)["STORAGE_CONFIG"] == ("storage-config", "default_s3")
    assert environment_of(container)["CA_BUNDLE_CONFIGMAP_NAME"] == "ca"


def test_the_first_eligible_storage_container_by_name_wins_and_cannot_rename():
    given = inputs(
        storage_container("c", {"prefix": "s3://"}),
        storage_container("b", {"regex": "("}, {"regex": "s3:"}, container={"name": "renamed", "image": "b"}),
        storage_container("a", {"prefix": "s3://"}) | {"disabled": True},
        storage_container("0") | {"spec": {"container": 7}},
    )
    container = initializer(model_pod("s3://m/iris"), given)
    assert (container["name"], container["image"]) == ("storage-initializer", "b")


REFUSALS = {
    "a missing Secret": (
        model_pod("s3://m"),
        inputs(account("gone")),
        "Secret gone, which ServiceAccount default names, does not exist in namespace team",
    ),
    "a missing key": (spec_pod("minio"), inputs(secret("storage-config", {})), "storage-config has no key minio"),
    "an entry that is not JSON": (
        spec_pod("minio"),
        inputs(secret("storage-config", {"minio": "password=hunter2"})),
        "^key minio of Secret storage-config is not a JSON object$",
    ),
    "no type": (spec_pod(), inputs(), "the storage has no type"),
    "an unknown type": (spec_pod(type="ftp"), inputs(), "type ftp is not supported"),
    "no bucket": (spec_pod(type="s3"), inputs(), "has no bucket"),
    "no claim": (model_pod("pvc:///iris"), inputs(), "names no claim"),
    "no server": (model_pod("s3://m", containers=[{"name": "app"}]), inputs(), "name the server's kserve-container"),
    "a named storage container that does not match": (
        model_pod("s3://m", internal={"storage-container-name": "mine"}),
        inputs(storage_container("mine", {"regex": "("})),
        r"ClusterStorageContainer mine has no entry .* '\(' does not compile",
    ),
}


@pytest.mark.parametrize(("pod", "given", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusals_name_the_cause(pod, given, message):
    with pytest.raises(InjectionError, match=message):
        mutate_pod(pod, given)


def istio(status, **spec):
    annotations = {"sidecar.istio.io/interceptionMode": "REDIRECT", "sidecar.istio.io/status": status}
    return model_pod("s3://m", annotations=annotations, **spec)


PROXY = {"name": "istio-proxy"}
WITH_PROXY = [{"name": "kserve-container"}, PROXY]
ISTIO = {
    "a sidecar": (istio('{"containers": ["istio-proxy"]}', containers=WITH_PROXY), 1337),
    "a native sidecar": (
        istio(
            '{"initContainers": ["istio-validation", "istio-proxy"], "containers": null}',
            initContainers=[PROXY | {"securityContext": {"runAsUser": 42}}],
        ),
        42,
    ),
    "no CNI": (
        istio('{"containers": ["istio-proxy"]}', containers=WITH_PROXY, initContainers=[{"name": "istio-init"}]),
        None,
    ),
    "a status of another shape": (istio('[{"containers": 1}]', containers=WITH_PROXY), None),
    "a status that is not JSON": (istio("{", containers=WITH_PROXY), None),
    "the user's choice": (model_pod("s3://m", annotations={"serving.kserve.io/storage-initializer-uid": "7"}), 7),
}


@pytest.mark.parametrize(("pod", "uid"), ISTIO.values(), ids=list(ISTIO))
def test_the_initializers_user_under_istio(pod, uid):
    container = mutate_pod(pod, inputs())["spec"]["initContainers"][-1]
    assert container.get("securityContext", {}).get("runAsUser") == uid


def test_an_image_that_names_its_mode_needs_no_configured_one():
    spec = mutate_pod(model_pod("oci+native://registry.example/iris:1"), inputs())["spec"]
    image = {"reference": "registry.example/iris:1", "pullPolicy": "IfNotPresent"}
    assert spec["volumes"] == [{"name": "mnt-models", "image": image}]


def test_an_image_name_stays_text_in_the_modelcars_script(tmp_path):
    image = "iris'; touch escaped; echo '"
    container = initializer(model_pod(f"oci://{image}"), inputs(storageInitializer={"enableModelcar": True}))
    *shell, script = container["args"]
    result = subprocess.run([*shell, script.replace("$$", "$")], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.startswith(f"Pre-fetching modelcar {image}: ")
    assert list(tmp_path.iterdir()) == []
