import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

from serving.kube.children import Ownership
from serving.kube.client import Client
from serving.kube.cluster import Cluster
from tests.harness.api_proxy import ApiProxy


@pytest.fixture
async def proxy(api_server, tmp_path):
    async with ApiProxy(api_server, tmp_path) as running:
        yield running


@pytest.fixture
async def client(proxy, api_server, monkeypatch):
    # The proxy has no TLS, and loading the system's roots would take longer than most of these tests.
    monkeypatch.setenv("SSL_CERT_FILE", str(api_server.pki.authority.certificate))
    async with await Client.connect(proxy.kubeconfig) as connected:
        yield connected


@pytest.fixture
async def start_cluster(client, namespace):
    """Starts a Cluster with empty caches, as a new manager would. ConfigMaps stand in for the owning resources."""

    async def stop(task):
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    def start(namespaces=(namespace,)):
        cluster = Cluster(client, Ownership("v1", ("parent",), lambda name: name == "manager"), namespaces)
        stack.push_async_callback(stop, asyncio.create_task(cluster.run()))
        return cluster

    async with AsyncExitStack() as stack:
        yield start
