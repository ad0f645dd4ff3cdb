"""`salver manager` as a real process on a real API server, with Salver's CRDs, webhooks, runtimes and ConfigMap."""

import json
import operator
from contextlib import contextmanager

import pytest

from configmap.config import load_config
from salver import manifests
from tests.harness.api_server import ApiServer
from tests.harness.crds import integration_crds, light_crds
from tests.harness.kube import KubeError
from tests.harness.manager_process import ManagerProcess
from tests.harness.waiting import wait_for


def parse_config(data):
    """The configuration in a ConfigMap's `data`. Raises the ConfigError of the first bad key."""
    config, errors = load_config(data)
    if errors:
        raise errors[0]
    return config


def config_map(overrides=None):
    """A fresh install's ConfigMap. A dict is merged into its key, a string replaces the key, and None removes it."""
    found = manifests.config_map()
    for key, change in (overrides or {}).items():
        if change is None:
            found["data"].pop(key, None)
        elif isinstance(change, str):
            found["data"][key] = change
        else:
            found["data"][key] = json.dumps(json.loads(found["data"].get(key, "{}")) | change)
    found["metadata"]["namespace"] = "kserve"
    return found


def install_settings(server, only_format=None):
    """The manager's namespace, the ConfigMap and the stock runtimes, or only those for one model format."""

    def is_wanted(runtime):
        return only_format in (None, *(each["name"] for each in runtime["spec"].get("supportedModelFormats", ())))

    server.kube.add_namespace("kserve")
    server.kube.apply_all([config_map(), *filter(is_wanted, manifests.runtimes())])


def route_webhooks(server, process):
    """Send admission to that process, and wait until the API server does so."""
    for configuration in manifests.webhooks():
        for hook in configuration["webhooks"]:
            url = f"https://127.0.0.1:{process.webhook_port}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": server.ca_bundle}
            hook["timeoutSeconds"] = 30
        server.kube.apply(configuration)
    counter = "controller_runtime_webhook_requests_total"
    validated = {"webhook": "/validate-serving-kserve-io-v1beta1-inferenceservice"}
    defaulted = {"webhook": "/mutate-serving-kserve-io-v1beta1-inferenceservice"}

    def counts():
        return process.metric(counter, **validated), process.metric(counter, **defaulted)

    def admitted():
        before = counts()
        try:
            server.kube.within("default").create(sklearn_service("probe"), dryRun="All")
        except KubeError as error:
            raise AssertionError(error.message) from error
        return all(map(operator.gt, counts(), before))

    wait_for(admitted)


def sklearn_service(name, **metadata):
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": name, **metadata},
        "spec": {"predictor": {"model": {"modelFormat": {"name": "sklearn"}, "storageUri": f"gs://models/{name}"}}},
    }


class Manager:
    """An API server with a manager on it. No pod runs and nothing is garbage-collected."""

    def __init__(self, server, process):
        self.server = server
        self.process = process
        self.kube = server.kube

    def writes(self, namespace=None):
        """The manager's writes so far, as "verb resource name"."""
        return self.server.writes("manager", namespace)

    def settle(self, namespace=None):
        """Wait until the manager has seen the newest version of each object that it caches, and has no work left."""

        def idle():
            snapshot = self.process.get("/snapshotz").json()
            assert not any(queue["waiting"] or queue["secondsInWork"] for queue in snapshot["queues"])
            assert all(due > 1 for queue in snapshot["queues"] for due in queue["secondsUntilDue"].values())
            return snapshot

        def settled():
            caches, stored = idle()["caches"], self.server.stored_plurals()
            for cache in caches:
                assert cache["synced"]
                plural = cache["path"].rpartition("/")[2]
                if cache["available"] and plural in stored and not cache.get("fieldSelector"):
                    assert self._versions(cache, namespace).items() <= cache["resourceVersions"].items()
            return idle()

        wait_for(settled, what="the manager to settle")

    def reset(self):
        """Erase what a test has made, and then whatever the manager has made again before it saw that."""
        self.server.reset()

        def has_forgotten():
            snapshot = self.process.get("/snapshotz").json()
            parents = [cache for cache in snapshot["caches"] if "/inference" in cache["path"]]
            assert not any(cache["resourceVersions"] for cache in parents)
            return not any(queue["secondsInWork"] for queue in snapshot["queues"])

        wait_for(has_forgotten)
        self.server.reset()

    def restart(self):
        assert self.process.stop() == 0
        self.process.start()

    @contextmanager
    def configured(self, **overrides):
        """Change the ConfigMap for the length of a block; see `config_map`. Use `with` to leave it as it was."""
        self.configure(overrides)
        try:
            yield
        finally:
            self.configure({})

    def configure(self, overrides):
        live = self.kube.get("ConfigMap", "inferenceservice-config", "kserve")
        version = self.kube.replace(live | {"data": config_map(overrides)["data"]})["metadata"]["resourceVersion"]

        def seen():
            caches = self.process.get("/snapshotz").json()["caches"]
            return any(cache["resourceVersions"].get("kserve/inferenceservice-config") == version for cache in caches)

        wait_for(seen)

    def _versions(self, cache, namespace):
        path = cache["path"]
        params = {"labelSelector": cache["labelSelector"]} if "labelSelector" in cache else {}
        accept = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        listed = self.kube.http.get(path, params=params, headers=accept).json()
        found = (item["metadata"] for item in listed["items"] or ())
        return {
            "/".join(filter(None, (each.get("namespace"), each["name"]))): each["resourceVersion"]
            for each in found
            if namespace is None or each.get("namespace") in (None, namespace)
        }


@pytest.fixture(scope="session")
def _shared_manager(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("manager")) as server:
        # All at the start, since a manager looks less and less often for a kind that it has found missing.
        server.kube.apply_all([*light_crds(), *integration_crds()])
        install_settings(server)
        with ManagerProcess(server) as process:
            route_webhooks(server, process)
            server.checkpoint()
            yield Manager(server, process)


@pytest.fixture
def manager(_shared_manager):
    """What the test creates is erased after it, so that the next has the manager to itself."""
    yield _shared_manager
    _shared_manager.reset()
