"""A whole local cluster, started and driven through the `salver` command as a user would."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from salver.local.home import Home, loopback_url
from salver.local.pki import Pki
from salver.local.ports import free_port
from tests.harness.kube import Kube
from tests.harness.shared import ROOT
from tests.harness.waiting import wait_for

MODELS = ROOT / "examples" / "models"


class LocalCluster:
    """As a context manager it is purged at the end. Nothing runs before `start` or the first `salver up`."""

    def __init__(self, folder):
        self.home = Home(folder)
        self.kubeconfig = self.home.kubeconfig
        self.env = os.environ | {"SALVER_HOME": str(folder), "KUBECONFIG": str(self.kubeconfig)}
        self.command = [sys.executable, "-m", "salver"]
        self.kube = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.salver("down", "--purge")

    def start(self, *arguments):
        result = self.salver("up", f"--port={free_port()}", *arguments, check=True)
        token = json.loads(self.kubeconfig.read_text())["users"][0]["user"]["token"]
        authority = Pki(self.home.control_plane / "pki").authority.certificate
        self.kube = Kube.connect(f"https://127.0.0.1:{self.home.settings().api_port}", authority, token)
        return result

    def salver(self, *arguments, input=None, cwd=None, check=False):  # noqa: A002
        command = [*self.command, *map(str, arguments)]
        result = subprocess.run(command, env=self.env, input=input or "", cwd=cwd, capture_output=True, text=True)
        assert not (check and result.returncode), f"salver {arguments[0]} failed:\n{result.stdout}{result.stderr}"
        return result

    def up(self, objects, namespace="default", check=True):
        """Apply objects, or a YAML text, and wait until they answer."""
        text = (
            objects if isinstance(objects, str) else json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )
        return self.salver("up", "--yes", "--timeout=240", "-n", namespace, "-", input=text, check=check)

    @property
    def gateway_url(self):
        return loopback_url(self.home.settings().gateway_port)

    @property
    def mesh_url(self):
        """Takes requests whose Host is a Service's name, as a pod's would be."""
        return loopback_url(self.home.run_state().mesh_port)

    @property
    def metrics_port(self):
        return self.home.run_state().metrics_port

    def client(self, name, namespace, **options):
        """For the external host of a service or graph."""
        return _client(self.gateway_url, f"{name}-{namespace}.localhost", options)

    def mesh_client(self, service, namespace, **options):
        return _client(self.mesh_url, f"{service}.{namespace}.svc.cluster.local", options)

    def wait_routed(self):
        """Until the gateway has loaded every VirtualService as it now is."""

        def routed():
            routes = [route["metadata"] for route in self.kube.list("VirtualService", "")]
            loaded = json.loads(self.home.routed.read_text())
            return all(loaded[route["uid"]] >= route["generation"] for route in routes)

        wait_for(routed)

    def component_pid(self, name):
        """Of `manager`, `traefik`, `kube-apiserver`, ... If killed, it is started again."""
        return wait_for(lambda: self.home.run_state().components[name].pid)

    def container_pid(self, pod, container="kserve-container"):
        """`pod` is the object. The process is that of the container's current run."""

        def running():
            status = self.kube.get("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])["status"]
            found = {each["name"]: each for each in status["containerStatuses"]}[container]
            return int(found["containerID"].removeprefix("process://"))

        return wait_for(running)


def _client(url, host, options):
    defaults = {"timeout": 90, "trust_env": False, "verify": False}
    return httpx.Client(base_url=url, headers={"Host": host, **options.pop("headers", {})}, **defaults | options)


@pytest.fixture(scope="session")
def local_cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("local-cluster")) as cluster:
        cluster.start()
        yield cluster
