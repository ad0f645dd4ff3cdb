"""Nothing that the local cluster runs can be reached from the network."""

import contextlib
import ipaddress
import socket

import psutil
from aiohttp import web

from graph.router.options import Options as RouterOptions
from salver.local.ports import free_port
from salver.local.processes import MARKER
from salver.manager.servers import listen
from serving.flags import Address
from serving.scale_to_zero.activator.options import Options as ActivatorOptions
from tests.harness.http_peers import on_uvloop
from tests.harness.tiny_models import tiny_container
from tests.harness.waiting import wait_for

# The batcher brings the agent, and scaling to zero the activators.
SERVICE = {
    "apiVersion": "serving.kserve.io/v1beta1",
    "kind": "InferenceService",
    "metadata": {"name": "model"},
    "spec": {"predictor": {"minReplicas": 0, "batcher": {}, "containers": [tiny_container("{}")]}},
}
GRAPH = {
    "apiVersion": "serving.kserve.io/v1alpha1",
    "kind": "InferenceGraph",
    "metadata": {"name": "graph"},
    "spec": {"nodes": {"root": {"routerType": "Sequence", "steps": [{"serviceName": "model"}]}}},
}
PROGRAMS = {"etcd", "kube-apiserver", "traefik", "manager", "router", "agent", "activator"}


def listening(process):
    """TCP and UDP, in both IP versions. A UDP socket with no peer takes datagrams from anyone."""
    return [
        each.laddr
        for each in process.connections("inet")
        if each.status == psutil.CONN_LISTEN or (each.type == socket.SOCK_DGRAM and not each.raddr)
    ]


def listeners_of(cluster):
    """(The words of a command, an address that it listens on), for every process that descends from the cluster."""
    found, cluster_id = [], cluster.home.settings().id
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(MARKER) == cluster_id:
                words = [word.rpartition("/")[2] for word in process.cmdline()[:5]]
                found += [(words, address) for address in listening(process)]
    return found


def is_loopback(address):
    return ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback


def test_every_socket_of_a_running_cluster_is_on_loopback(local_cluster, namespace):
    local_cluster.up([SERVICE, GRAPH], namespace)

    def once_all_listen():
        found = listeners_of(local_cluster)
        assert not PROGRAMS - {word for words, _ in found for word in words}
        return found

    assert [(words, address) for words, address in wait_for(once_all_listen) if not is_loopback(address)] == []


@on_uvloop
async def test_the_variable_also_confines_the_ports_that_the_cluster_gives_a_host(peers, monkeypatch):
    monkeypatch.setenv("SALVER_BIND_ADDRESS", "127.0.0.1")
    assert (RouterOptions().host, ActivatorOptions().host) == ("127.0.0.1", "127.0.0.1")

    port = free_port()
    async with listen("probes", web.Application(), Address("", port)):
        assert {address.ip for address in listening(psutil.Process()) if address.port == port} == {"127.0.0.1"}
