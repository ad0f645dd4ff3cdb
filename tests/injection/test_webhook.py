"""`/mutate-pods` behind the real API server."""

import os
import subprocess
import sys
from base64 import b64decode

import pytest

from serving.kube.client import Client
from serving.kube.errors import Forbidden
from serving.kube.fetching import Fetched, run_fetching
from serving.plan.pod import mutate_pod
from tests.harness.kube import KubeError
from tests.harness.pods import account, environment_of, inputs, model_pod, secret
from tests.harness.waiting import wait_for


def run_initializer(kube, pod, folder):
    """As a kubelet would: with the container's arguments, and its variables resolved against the real Secrets."""
    [container] = kube.create(pod, dryRun="All")["spec"]["initContainers"]
    environment = {
        name: value if isinstance(value, str) else b64decode(kube.get("Secret", value[0])["data"][value[1]]).decode()
        for name, value in environment_of(container).items()
    }
    environment |= {"PATH": os.environ["PATH"], "HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    command = [sys.executable, "-m", "salver", "storage-initializer", container["args"][0], folder / "models"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def s3_secret(s3_server, key):
    data = {"AWS_ACCESS_KEY_ID": s3_server.access_key, "AWS_SECRET_ACCESS_KEY": key}
    settings = {"serving.kserve.io/s3-endpoint": s3_server.endpoint, "serving.kserve.io/s3-usehttps": "0"}
    return secret("s3", data, settings)


def test_an_accounts_credentials_download_from_s3(manager, kube, s3_server, tmp_path):
    s3_server.put("by-account/model.joblib", b"weights")
    s3_server.put("by-account/vocab/en.txt", b"words")
    pod = model_pod("s3://models/by-account", serviceAccountName="reader")

    kube.apply_all([s3_secret(s3_server, "not-the-key"), account("s3", name="reader")])
    refused = run_initializer(kube, pod, tmp_path)
    assert refused.returncode == 1
    assert "Cannot download s3://models/by-account: the store answered 403" in refused.stderr
    assert "not-the-key" not in refused.stderr

    kube.apply(s3_secret(s3_server, s3_server.secret_key))
    result = run_initializer(kube, pod, tmp_path)
    assert result.returncode == 0, result.stderr
    assert [(tmp_path / "models" / name).read_bytes() for name in ("model.joblib", "vocab/en.txt")] == [
        b"weights",
        b"words",
    ]


def test_a_storage_spec_downloads_from_s3(manager, kube, s3_server, tmp_path):
    s3_server.put("by-spec/model.joblib", b"weights")
    entry = f"""{{"type": "s3", "bucket": "models", "endpoint_url": "http://{s3_server.endpoint}",
        "access_key_id": "{s3_server.access_key}", "secret_access_key": "{s3_server.secret_key}"}}"""
    kube.apply(secret("storage-config", {"local": entry}))
    pod = model_pod("<scheme-placeholder>://by-spec", internal={"storage-spec": "true", "storage-spec-key": "local"})

    result = run_initializer(kube, pod, tmp_path)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "models/model.joblib").read_bytes() == b"weights"


def test_a_pod_is_refused_with_the_cause(manager, kube):
    kube.apply(account("absent"))
    with pytest.raises(KubeError, match="Secret absent, which ServiceAccount default names, does not exist"):
        kube.create(model_pod("s3://models/iris"))


async def test_an_unreadable_account_is_not_taken_for_a_missing_one(api_server, namespace):
    async with await Client.connect(kubeconfig=api_server.kubeconfig_for(namespace, "nobody")) as client:
        given = inputs(read=Fetched(lambda reference: client.get(*reference)).all)
        with pytest.raises(Forbidden, match="serviceaccounts"):
            await run_fetching(lambda: mutate_pod(model_pod("s3://models/iris"), given))


CONFINED = {"allowPrivilegeEscalation": False, "runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}}
SERVER = {"name": "kserve-container", "image": "server", "securityContext": CONFINED}


def test_hardened_pods_pass_the_restricted_level(manager, kube, namespace):
    pods = [
        model_pod(uri, internal={"batcher": "true"}, containers=[SERVER]) for uri in ("s3://m/iris", "oci://iris:1")
    ]
    kube.patch("Namespace", namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})

    def is_admitted(pod):
        try:
            return bool(kube.create(pod, dryRun="All"))
        except KubeError as error:
            assert "violates PodSecurity" in error.message
            return False

    wait_for(lambda: not any(map(is_admitted, pods)), what="Pod Security to be enforced")
    router = model_pod(containers=[{"name": "flow", "image": "router"}])
    router["metadata"]["labels"] = {"serving.kserve.io/inferencegraph": "flow"}
    assert not is_admitted(router)
    with manager.configured(salver={"podSecurity": "restricted"}):
        assert all(map(is_admitted, [*pods, router]))
