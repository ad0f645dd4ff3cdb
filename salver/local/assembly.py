"""All that a local cluster has beyond etcd and the API server, each part started as early as it can be."""

import ssl
import sys

import aiohttp
from aiohttp import web

from salver.local import bootstrap
from salver.local.components import Component
from salver.local.control_plane import ControlPlane
from salver.local.gateway.backends import CLUSTER_DOMAIN
from salver.local.gateway.gateway import Gateway
from salver.local.gateway.traefik import Traefik
from salver.local.home import loopback_url
from salver.local.model_copies import ModelCopies
from salver.local.model_files import files_application
from salver.local.node.node import Node
from salver.local.node.server import node_application, node_tls
from salver.local.parts import Parts, until_listening
from salver.local.ports import LOOPBACK, free_port
from salver.local.seed import seed_crds
from serving.kube.client import Client
from serving.kube.cluster import Cluster

_POD_GRACE_SECONDS = 2
# The default roles are the last thing that a new API server waits for, and no component's user needs one.
_READY_BUT_FOR_ROLES = "/readyz?exclude=poststarthook/rbac/bootstrap-roles"


async def assemble(parts: Parts, plane: ControlPlane, *, is_new: bool) -> None:
    """Returns when the cluster can take a service."""
    settings = parts.home.settings()
    if is_new:
        await seed_crds(plane, bootstrap.marked_crds())
    ports = (settings.gateway_port, parts.state.mesh_port, parts.state.metrics_port)
    traefik = Traefik(plane.binaries, parts.home.run / "gateway", plane.pki.server, *ports)
    parts.launch(Component("traefik", traefik.command()))
    await _serve(parts, files_application(settings), settings.files_port)
    await until_listening(plane.port)
    await _until_ready(plane, _READY_BUT_FOR_ROLES)

    parts.step("Installing Salver")
    client = await parts.enter_async_context(
        await Client.connect(plane.kubeconfig("system"), field_manager="salver-local")
    )
    webhook_port, health_port = free_port(), free_port()
    await bootstrap.install_api(client, f"https://{LOOPBACK}:{webhook_port}", plane.ca_bundle, settings.gateway_port)
    parts.launch(_manager(plane, webhook_port, health_port))
    await bootstrap.wait_until_served(client)
    await bootstrap.install_gateway(client)
    await _until_ready(plane, "/readyz")

    parts.step("Starting the node and the manager")
    outages = client.transport.outages
    parts.launch_controller(Component("kube-scheduler", plane.scheduler()), outages)
    # Not before the CRDs, or the garbage collector would overlook their objects for its first half minute.
    parts.launch_controller(Component("kube-controller-manager", plane.controller_manager()), outages)
    await _start_node(parts, plane, Cluster(client), traefik)
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await bootstrap.until_answered(lambda: session.get(loopback_url(health_port) + "/readyz"))
    await bootstrap.install_runtimes(client)


async def _until_ready(plane: ControlPlane, path: str) -> None:
    """With a client of its own, since another would take these refusals for an outage."""
    async with await Client.connect(plane.kubeconfig("system")) as client:
        await bootstrap.until_answered(lambda: client.transport.send("GET", path))


async def _start_node(parts: Parts, plane: ControlPlane, cluster: Cluster, traefik: Traefik) -> None:
    gateway = Gateway(cluster, traefik, parts.home.routed)
    node = Node(cluster, gateway, parts.home.pods, plane.port, ModelCopies(parts.home.models))
    parts.run(cluster.run())
    await cluster.wait_synced()
    parts.run(gateway.run())
    port = free_port()
    await _serve(parts, node_application(node), port, node_tls(plane.pki))
    await node.register(port)
    parts.run(node.run())
    parts.callback(node.limit_grace, _POD_GRACE_SECONDS)
    parts.run(bootstrap.install_activators_when_wanted(cluster, plane.kubeconfig("system")))
    await node.wait_reported()
    await gateway.wait_loaded()


def _manager(plane: ControlPlane, webhook_port: int, health_port: int) -> Component:
    flags = [
        f"--kubeconfig={plane.kubeconfig('manager')}",
        f"--webhook-host={LOOPBACK}",
        f"--webhook-port={webhook_port}",
        f"--webhook-cert-dir={plane.pki.server.folder}",
        f"--health-probe-addr={LOOPBACK}:{health_port}",
        "--metrics-addr=0",
    ]
    command = [sys.executable, "-P", "-m", "salver", "manager", *flags]
    return Component("manager", command, {"POD_NAMESPACE": bootstrap.NAMESPACE, "CLUSTER_DOMAIN": CLUSTER_DOMAIN})


async def _serve(parts: Parts, application: web.Application, port: int, tls: ssl.SSLContext | None = None) -> None:
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    parts.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
