"""The node: its object in the API, and a `PodWorker` for each pod that the scheduler binds to it."""

import asyncio
import contextlib
import logging
import platform
from pathlib import Path

from salver.local.gateway.gateway import Gateway
from salver.local.model_copies import ModelCopies
from salver.local.node.capacity import DEFAULT_CAPACITY, NODE_KEY
from salver.local.node.container import Container, timestamp
from salver.local.node.environments import Requirements, provide
from salver.local.node.pod import NodeContext, PodWorker
from salver.local.node.volumes import CLAIM, PERSISTENT_VOLUME
from salver.local.ports import LOOPBACK
from salver.local.processes import memory_by_session
from serving.kube.cluster import Cluster
from serving.kube.errors import AlreadyExists, Conflict, KubeError
from serving.kube.kinds import CONFIG_MAP, NODE, POD, SECRET
from serving.kube.objects import Key, Manifest, is_terminating, key_of
from serving.kube.shapes import Pod

log = logging.getLogger(__name__)

_MEMORY_SECONDS = 0.5


class Node:
    def __init__(self, cluster: Cluster, gateway: Gateway, folder: Path, api_port: int, models: ModelCopies) -> None:
        self._cluster = cluster
        self._manifests = cluster.watch(POD)
        self._sources = {kind: cluster.watch(kind) for kind in (CONFIG_MAP, SECRET, CLAIM, PERSISTENT_VOLUME)}
        self._context = NodeContext(
            cluster,
            gateway,
            folder,
            api_port,
            models,
            lambda kind, key: self._sources[kind].get(key),
            self._provide,
            lambda: not self._admitting.is_set(),
        )
        self._pods: dict[str, PodWorker] = {}
        self._installing: dict[tuple[Requirements, str | None], asyncio.Future[Path]] = {}
        self._tasks = asyncio.TaskGroup()
        self._admitting = asyncio.Event()

    async def register(self, port: int) -> None:
        """`port` is where the API server fetches logs. Capacity that the user has set is kept."""
        client = self._cluster.client
        system = platform.system().lower()
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
        labels = {
            "kubernetes.io/hostname": NODE_KEY.name,
            "kubernetes.io/os": system,
            "kubernetes.io/arch": architecture,
        }
        node = {
            "metadata": {"name": NODE_KEY.name, "labels": labels},
            "status": {"capacity": DEFAULT_CAPACITY, "allocatable": DEFAULT_CAPACITY},
        }
        with contextlib.suppress(AlreadyExists):
            await client.create(NODE, node)
        status = {
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "conditions": [
                {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastTransitionTime": timestamp()}
            ],
            "nodeInfo": {"operatingSystem": system, "architecture": architecture, "containerRuntimeVersion": "process"},
        }
        await client.patch(NODE, NODE_KEY, {"status": status}, subresource="status")
        # Admission taints a new node as not ready, and the controller that would lift that does not run here.
        await client.patch(NODE, NODE_KEY, {"spec": {"taints": None}})

    async def run(self) -> None:
        """Start once the informers have synced."""
        async with self._tasks:
            self._admitting.set()
            self._manifests.subscribe(self._follow)
            for source in self._sources.values():
                source.subscribe(self._refresh_volumes)
            for manifest in self._manifests.list():
                self._follow(None, manifest)
            while True:
                await asyncio.sleep(_MEMORY_SECONDS)
                self._enforce_limits()

    async def wait_reported(self) -> None:
        """Wait until no pod still shows the status that it had when the cluster last stopped."""
        await self._admitting.wait()
        for pod in list(self._pods.values()):
            await pod.reported.wait()

    def limit_grace(self, grace: float) -> None:
        """Cancelling `run` after this gives no container more than `grace` seconds, and starts no other."""
        self._admitting.clear()
        for pod in self._pods.values():
            pod.terminate(grace)

    def container(self, key: Key, name: str) -> Container | None:
        manifest = self._manifests.get(key)
        pod = self._pods.get(manifest["metadata"]["uid"]) if manifest else None
        return pod.containers.get(name) if pod else None

    def _follow(self, old: Pod | None, new: Pod | None) -> None:
        uid = new["metadata"]["uid"] if new else None
        if old and old["metadata"]["uid"] != uid and (gone := self._pods.get(old["metadata"]["uid"])):
            gone.terminate(grace=2)
        if not new or not uid or new["spec"].get("nodeName") != NODE_KEY.name or not self._admitting.is_set():
            return
        if uid in self._pods:
            self._pods[uid].update(new)
        elif is_terminating(new):
            self._tasks.create_task(self._remove(new))
        elif new["status"]["phase"] not in ("Succeeded", "Failed"):
            self._pods[uid] = PodWorker(new, self._context)
            self._tasks.create_task(self._run_pod(uid))

    async def _run_pod(self, uid: str) -> None:
        pod = self._pods[uid]
        try:
            await pod.run()
        except Exception:
            log.exception("Giving up on pod %s", key_of(pod.manifest))
            pod.record("Warning", "Failed", "The node failed; see its log")
            await self._context.gateway.set_serving(uid, None)
            await self._remove(pod.manifest)
        del self._pods[uid]
        if is_terminating(pod.manifest):
            await self._remove(pod.manifest)

    async def _remove(self, manifest: Pod) -> None:
        key, uid = key_of(manifest), manifest["metadata"]["uid"]
        while True:
            try:
                with contextlib.suppress(Conflict):
                    await self._cluster.client.delete(POD, key, uid=uid, grace_seconds=0)
                return
            except KubeError as error:
                log.warning("Cannot remove pod %s yet: %s", key, error)
                await asyncio.sleep(1)

    def _refresh_volumes(self, old: Manifest | None, new: Manifest | None) -> None:
        namespace = key_of(new or old or {}).namespace
        for pod in self._pods.values():
            if key_of(pod.manifest).namespace == namespace:
                pod.refresh_volumes()

    def _enforce_limits(self) -> None:
        containers = (container for pod in self._pods.values() for container in pod.containers.values())
        running = {container.process.pid: container for container in containers if container.process}
        for session, used in memory_by_session(running).items():
            running[session].enforce_limit(used)

    def _provide(self, requirements: Requirements, own: str | None) -> asyncio.Future[Path]:
        """Pods that want the same environment at the same time share one thread."""
        key = (requirements, own)
        if key not in self._installing or self._installing[key].done():
            self._installing[key] = asyncio.ensure_future(asyncio.to_thread(provide, requirements, own))
        return self._installing[key]
