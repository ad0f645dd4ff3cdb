"""One pod, from its arrival on the node to its removal."""

import asyncio
import contextlib
import logging
import shutil
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from salver.local.forwarding import forward
from salver.local.gateway.gateway import Gateway
from salver.local.model_copies import ModelCopies
from salver.local.node.container import Container, PodContext, timestamp
from salver.local.node.environments import PYTHON_ANNOTATION, Requirements
from salver.local.node.errors import CannotPull
from salver.local.node.images import Image, image_of
from salver.local.node.launch import Sandbox
from salver.local.node.network import address_of, ports_of
from salver.local.node.sources import Lookup
from salver.local.node.status import pod_status
from salver.local.node.volumes import Volumes
from salver.local.ports import LOOPBACK, free_port
from serving.kube.cluster import Cluster
from serving.kube.errors import Conflict, Invalid, KubeError, NotFound
from serving.kube.kinds import POD
from serving.kube.objects import Manifest, annotations_of, is_ready, is_terminating, key_of
from serving.kube.shapes import Pod

log = logging.getLogger(__name__)

# Between leaving the gateway and SIGTERM, for a request that was routed just before and has yet to connect.
_DRAIN_SECONDS = 1


@dataclass(frozen=True)
class NodeContext:
    """What a pod needs from its node."""

    cluster: Cluster
    gateway: Gateway
    folder: Path
    api_port: int
    models: ModelCopies
    lookup: Lookup
    provide: Callable[[Requirements, str | None], Awaitable[Path]]
    is_stopping: Callable[[], bool]


class PodWorker:
    def __init__(self, manifest: Pod, node: NodeContext) -> None:
        self.manifest = manifest
        self.reported = asyncio.Event()
        """Set once the API server has this run's status, and not one left by an earlier run of the cluster."""
        self._node = node
        self._uid: str = manifest["metadata"]["uid"]
        self._changed = asyncio.Event()
        self._terminating = asyncio.Event()
        self._mounted = asyncio.Event()
        self._mount_failure = ""
        self._grace: float = manifest["spec"].get("terminationGracePeriodSeconds", 30)

        key, folder = key_of(manifest), node.folder / self._uid
        self._sandbox = Sandbox(
            folder,
            address_of(manifest),
            {port: free_port() for port in sorted(ports_of(manifest))},
            Volumes(folder / "volumes", node.lookup),
            node.lookup,
            lambda host, port: node.gateway.resolve(host, port, key.namespace),
            lambda host, path: node.gateway.list_endpoints(host, key.namespace, path),
            node.api_port,
            node.models,
        )
        context = PodContext(
            self._sandbox,
            self._with_address,
            self._pull,
            lambda: self._grace,
            node.is_stopping,
            self._changed.set,
            self.record,
        )
        policy = manifest["spec"]["restartPolicy"]
        self._inits = [
            Container(spec, spec.get("restartPolicy") or ("Never" if policy == "Never" else "OnFailure"), context)
            for spec in manifest["spec"].get("initContainers", ())
        ]
        self._mains = [Container(spec, policy, context) for spec in manifest["spec"]["containers"]]
        self.containers = {container.name: container for container in (*self._inits, *self._mains)}

    def update(self, manifest: Pod) -> None:
        self.manifest = manifest
        self._changed.set()
        if is_terminating(manifest):
            self.terminate(manifest["metadata"].get("deletionGracePeriodSeconds", 0))
        else:
            self.refresh_volumes()

    def terminate(self, grace: float) -> None:
        self._grace = min(self._grace, grace)
        self._terminating.set()
        self._changed.set()

    def refresh_volumes(self) -> None:
        if self._terminating.is_set():
            return
        failure = self._sandbox.volumes.refresh(self._with_address())
        if not failure:
            self._mounted.set()
        elif failure != self._mount_failure:
            self.record("Warning", "FailedMount", failure)
        self._mount_failure = failure
        self._changed.set()

    async def run(self) -> None:
        """Until it has been told to terminate and its processes are gone."""
        self.update(self.manifest)
        try:
            async with asyncio.TaskGroup() as tasks:
                reporting = tasks.create_task(self._report())
                ports = [tasks.create_task(self._expose(port)) for port in self._sandbox.ports]
                running = tasks.create_task(self._run_containers())
                await self._terminating.wait()
                if any(container.process for container in self._mains):
                    await self._node.gateway.set_serving(self._uid, None)
                    await self._node.gateway.wait_loaded()
                    await asyncio.sleep(min(_DRAIN_SECONDS, self._grace))
                running.cancel()
                await asyncio.wait([running])
                for task in (reporting, *ports):
                    task.cancel()
            await self._node.gateway.set_serving(self._uid, None)
        finally:
            self.reported.set()
        await asyncio.to_thread(shutil.rmtree, self._sandbox.folder, ignore_errors=True)

    async def _run_containers(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # A server's environment installs while the model downloads.
            helpers = [tasks.create_task(self._prefetch(container)) for container in self._mains if self._inits]
            while not self._mounted.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._mounted.wait(), 1)
                self.refresh_volumes()
            for container in self._inits:
                if container.policy == "Always":
                    helpers.append(tasks.create_task(container.run()))
                    await container.started.wait()
                elif not await container.run():
                    break
            else:
                await asyncio.wait([tasks.create_task(container.run()) for container in self._mains])
            for helper in helpers:
                helper.cancel()

    async def _prefetch(self, container: Container) -> bool:
        try:
            return bool(await self._pull(container.spec, image_of(container.spec)))
        except CannotPull:
            return False  # The container finds that out for itself, and reports it.

    async def _pull(self, spec: Manifest, image: Image) -> Path:
        runs_users_code = image.loads_models or (image.has_python and spec.get("command"))
        own = annotations_of(self.manifest).get(PYTHON_ANNOTATION) if runs_users_code else None
        providing = asyncio.ensure_future(self._node.provide(image.requirements, own))
        if not (await asyncio.wait([providing], timeout=2))[0]:
            self.record("Normal", "Pulling", f'Installing the packages that stand in for "{spec["image"]}"')
        return await asyncio.shield(providing)

    async def _expose(self, port: int) -> None:
        """Answer on the pod's address. The gateway does not depend on this, so a failure only earns an Event."""
        try:
            listener = socket.create_server((self._sandbox.ip, port))
        except OSError as error:
            self.record("Warning", "FailedPort", f"Port {port} answers only through Services: {error.strerror}")
        else:
            with listener:
                await forward(listener, self._sandbox.ports[port])

    async def _report(self) -> None:
        sent = None
        while True:
            await self._changed.wait()
            self._changed.clear()
            status = self._status()
            # The gateway goes first, so that a pod which is Ready can be reached.
            ready = is_ready({"status": status})
            await self._node.gateway.set_serving(self._uid, self._sandbox.ports if ready else None)
            if self._terminating.is_set() and not self._node.is_stopping():
                await self._node.gateway.wait_loaded()  # And one which is not Ready gets no more requests.
            if status == sent:
                continue
            try:
                body = {"metadata": {"uid": self._uid}, "status": status}
                await self._node.cluster.client.patch(
                    POD, key_of(self.manifest), body, type="strategic", subresource="status"
                )
                sent = status
            except (NotFound, Conflict, Invalid) as error:
                log.info("Not reporting on pod %s: %s", key_of(self.manifest), error)
            except KubeError as error:
                log.warning("Cannot report on pod %s yet: %s", key_of(self.manifest), error)
                await asyncio.sleep(1)
                self._changed.set()
                continue
            self.reported.set()

    def _status(self) -> Manifest:
        inits, mains = ([container.status() for container in each] for each in (self._inits, self._mains))
        if self._terminating.is_set():
            mains = [status | {"ready": False} for status in mains]
        if not self._mounted.is_set():
            first = (inits or mains)[0]
            first["state"] = {"waiting": {"reason": "ContainerCreating", "message": self._mount_failure}}
        return pod_status(self.manifest, self._sandbox.ip, inits, mains, timestamp())

    def _with_address(self) -> Pod:
        return self.manifest | {"status": {"podIP": self._sandbox.ip, "hostIP": LOOPBACK}}

    def record(self, type_: Literal["Normal", "Warning"], reason: str, message: str) -> None:
        self._node.cluster.events.record(self.manifest, type_, reason, message, component="kubelet")
