"""The one long-lived process of a local cluster. It starts the components, and is itself the node and the gateway."""

import asyncio
import contextlib
import logging
import os
import ssl
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from salver.errors import UserError
from salver.local import bootstrap
from salver.local.binaries import CLUSTER
from salver.local.components import Component, keep_current, keep_running
from salver.local.control_plane import ControlPlane
from salver.local.gateway.backends import CLUSTER_DOMAIN
from salver.local.gateway.gateway import Gateway
from salver.local.gateway.traefik import Traefik
from salver.local.home import Home, RunState, loopback_url
from salver.local.model_files import files_application
from salver.local.node.node import Node
from salver.local.node.server import node_application, node_tls
from salver.local.ports import LOOPBACK, free_port
from salver.local.processes import kill_remaining
from serving.http.lifecycle import stop_signal
from serving.kube.client import Client
from serving.kube.cluster import Cluster
from serving.kube.errors import KubeError

log = logging.getLogger("supervisor")

_START_SECONDS = 300
_POD_GRACE_SECONDS = 2


class Supervisor:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._settings = home.settings()
        self._control_plane = ControlPlane(home.control_plane, CLUSTER.fetch(), self._settings.api_port)
        self._run = RunState(os.getpid(), mesh_port=free_port(), metrics_port=free_port())
        self._parts = contextlib.AsyncExitStack()

    async def run(self) -> None:
        """Until a signal or a failure. Parts then stop in the reverse of the order in which they started."""
        self._stop = stop_signal()
        try:
            async with self._parts:
                starting = asyncio.create_task(self._stop_on_failure(self._start_in_time()))
                await self._stop.wait()
                self._run.phase = "stopping"
                self._home.publish(self._run)
                await _cancel(starting)
        finally:
            kill_remaining(self._settings.id)
            self._run.phase = "stopped"
            self._home.publish(self._run)

    async def _start_in_time(self) -> None:
        try:
            await asyncio.wait_for(self._start(), _START_SECONDS)
        except TimeoutError:
            raise UserError(f"{self._run.step} took over {_START_SECONDS} s. Logs are in {self._home.logs}.") from None
        self._run.phase = "running"
        self._home.publish(self._run)

    async def _start(self) -> None:
        plane = self._control_plane
        self._step("Starting the API server")
        plane.write_kubeconfig(self._home.kubeconfig, plane.tokens["admin"])
        self._launch(Component("etcd", plane.etcd(), grace=5))
        await bootstrap.until_answered(lambda: _connect(plane.etcd_port))
        self._launch(Component("kube-apiserver", plane.api_server()))
        ports = (self._settings.gateway_port, self._run.mesh_port, self._run.metrics_port)
        traefik = Traefik(plane.binaries, self._home.run / "gateway", plane.pki.server, *ports)
        self._launch(Component("traefik", traefik.command()))
        await self._serve(files_application(self._settings), self._settings.files_port)
        client = await self._parts.enter_async_context(
            await Client.connect(plane.kubeconfig("system"), field_manager="salver-local")
        )
        await bootstrap.until_answered(lambda: _connect(plane.port))
        await bootstrap.until_answered(lambda: client.transport.send("GET", "/readyz"))

        self._step("Installing Salver")
        self._launch_controller(Component("kube-scheduler", plane.scheduler()), client)
        webhook_port, health_port = free_port(), free_port()
        webhook_url = f"https://{LOOPBACK}:{webhook_port}"
        await bootstrap.install_api(client, webhook_url, plane.ca_bundle, self._settings.gateway_port)
        # Not before the CRDs, or the garbage collector would overlook their objects for its first half minute.
        self._launch_controller(Component("kube-controller-manager", plane.controller_manager()), client)
        self._launch(self._manager(webhook_port, health_port))

        self._step("Starting the node and the manager")
        await self._start_node(Cluster(client), traefik)
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await bootstrap.until_answered(lambda: session.get(loopback_url(health_port) + "/readyz"))
        await bootstrap.install_runtimes(client)

    async def _start_node(self, cluster: Cluster, traefik: Traefik) -> None:
        gateway = Gateway(cluster, traefik, self._home.routed)
        node = Node(cluster, gateway, self._home.pods, self._control_plane.port)
        self._run_part(cluster.run())
        await cluster.wait_synced()
        self._run_part(gateway.run())
        port = free_port()
        await self._serve(node_application(node), port, node_tls(self._control_plane.pki))
        await node.register(port)
        self._run_part(node.run())
        self._parts.callback(node.limit_grace, _POD_GRACE_SECONDS)
        self._run_part(bootstrap.install_activators_when_wanted(cluster, self._control_plane.kubeconfig("system")))
        await node.wait_reported()
        await gateway.wait_loaded()

    def _manager(self, webhook_port: int, health_port: int) -> Component:
        flags = [
            f"--kubeconfig={self._control_plane.kubeconfig('manager')}",
            f"--webhook-host={LOOPBACK}",
            f"--webhook-port={webhook_port}",
            f"--webhook-cert-dir={self._control_plane.pki.server.folder}",
            f"--health-probe-addr={LOOPBACK}:{health_port}",
            "--metrics-addr=0",
        ]
        command = [sys.executable, "-P", "-m", "salver", "manager", *flags]
        return Component("manager", command, {"POD_NAMESPACE": bootstrap.NAMESPACE, "CLUSTER_DOMAIN": CLUSTER_DOMAIN})

    async def _serve(self, application: web.Application, port: int, tls: ssl.SSLContext | None = None) -> None:
        runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        self._parts.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()

    def _launch(self, component: Component) -> None:
        self._run_part(keep_running(component, self._home, self._run))

    def _launch_controller(self, component: Component, client: Client) -> None:
        self._run_part(keep_current(component, self._home, self._run, client.transport.outages))

    def _run_part(self, part: Coroutine[Any, Any, None]) -> None:
        self._parts.push_async_callback(_cancel, asyncio.create_task(self._stop_on_failure(part)))

    async def _stop_on_failure(self, part: Coroutine[Any, Any, None]) -> None:
        """If any part fails the cluster stops, and the first failure is the one to show."""
        try:
            await part
        except Exception as error:
            log.exception("Stopping the cluster")
            expected = isinstance(error, UserError | KubeError | OSError)
            failure = str(error) if expected else f"the supervisor failed; see {self._home.logs / 'supervisor.log'}"
            self._run.failure = self._run.failure or failure
            self._stop.set()

    def _step(self, step: str) -> None:
        log.info(step)
        self._run.step = step
        self._home.publish(self._run)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=10)


async def _connect(port: int) -> None:
    _, writer = await asyncio.open_connection(LOOPBACK, port)
    writer.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.new_event_loop().run_until_complete(Supervisor(Home(Path(sys.argv[1]))).run())
    # Everything has been stopped, but a thread may still wait for an installation that has been killed.
    os._exit(0)
