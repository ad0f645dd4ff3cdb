"""A new etcd and API server with one manager on them. No other controller runs, and so no pod does."""

import asyncio
import copy
import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.harness.audit import AuditLog, Calls
from benchmarks.harness.failure import Failure
from benchmarks.harness.installation import Installation
from benchmarks.harness.peers import Contender
from benchmarks.harness.program import SALVER, Program
from benchmarks.harness.waiting import until
from salver.local.binaries import CLUSTER
from salver.local.control_plane import ControlPlane
from salver.local.ports import LOOPBACK, free_port
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.runtime import CLUSTER_SERVING_RUNTIME
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.objects import Manifest

SALVER_MANAGER = Contender("Salver", (*SALVER, "manager", f"--webhook-host={LOOPBACK}"))
MANAGER_NAMESPACE = "kserve"

_KINDS = (
    *(kinds.CUSTOM_RESOURCE_DEFINITION, kinds.CONFIG_MAP, CLUSTER_SERVING_RUNTIME, CLUSTER_STORAGE_CONTAINER),
    *(kinds.MUTATING_WEBHOOK_CONFIGURATION, kinds.VALIDATING_WEBHOOK_CONFIGURATION),
)
_SETTLE_SECONDS = 600
_IDLE_SHARE_OF_A_CORE = 0.05


@dataclass(frozen=True)
class ManagerCluster:
    client: Client
    api_server: Program
    manager: Program
    audit: AuditLog
    probe_port: int

    async def settle(self, seconds: float = 3) -> Calls:
        """Wait until the manager has been idle for that long. Returns its calls since it last settled."""
        total = writes = 0
        deadline = time.monotonic() + _SETTLE_SECONDS
        while time.monotonic() < deadline:
            calls, cpu = self.audit.new_calls(), self.manager.cpu_seconds()
            await asyncio.sleep(seconds)
            later = self.audit.new_calls()
            total, writes = total + calls.total + later.total, writes + calls.writes + later.writes
            # A manager that works from its caches makes no calls, and may yet write.
            if not later.total and self.manager.cpu_seconds() - cpu < seconds * _IDLE_SHARE_OF_A_CORE:
                return Calls(total, writes)
        raise Failure(f"{self.manager.name} was still busy after {_SETTLE_SECONDS} s")

    def restart_manager(self) -> None:
        self.manager.kill()
        self.manager.start()
        _wait_ready(self.manager, self.probe_port)


@asynccontextmanager
async def manager_cluster(contender: Contender, installation: Installation) -> AsyncIterator[ManagerCluster]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        plane, audit = ControlPlane(folder, CLUSTER.fetch(), free_port()), AuditLog(folder, "manager")
        server, client = await start_api_server(stack, plane, *audit.api_server_flags())
        await _install_api(client, installation)

        webhook_port, probe_port = free_port(), free_port()
        manager = stack.enter_context(_manager(contender, plane, webhook_port, probe_port))
        _wait_ready(manager, probe_port)
        await _apply(client, (_addressed(each, webhook_port, plane) for each in installation.webhooks))
        await until(f"{contender.name}'s webhooks to be called", lambda: _is_defaulting(client))
        await _apply(client, installation.runtimes)
        yield ManagerCluster(client, server, manager, audit, probe_port)


async def start_api_server(stack: AsyncExitStack, plane: ControlPlane, *flags: str) -> tuple[Program, Client]:
    folder = plane.folder
    # The disk's speed is not what is being measured.
    etcd = stack.enter_context(Program("etcd", [*plane.etcd(), "--unsafe-no-fsync"], folder))
    etcd.wait_listening(plane.etcd_port)
    server = stack.enter_context(Program("the API server", [*plane.api_server(), *flags], folder))
    server.wait_listening(plane.port)
    client = await stack.enter_async_context(await Client.connect(plane.kubeconfig("admin"), field_manager="user"))
    await until("the API server to be ready", lambda: client.transport.send("GET", "/readyz"))
    return server, client


def _manager(contender: Contender, plane: ControlPlane, webhook_port: int, probe_port: int) -> Program:
    """With only the flags that KServe's manager has. It has none for its certificate, and looks below $TMPDIR."""
    certificates = plane.folder / "k8s-webhook-server" / "serving-certs"
    certificates.parent.mkdir()
    certificates.symlink_to(plane.pki.server.folder)
    flags = [
        f"--webhook-port={webhook_port}",
        f"--health-probe-addr={LOOPBACK}:{probe_port}",
        f"--metrics-addr={LOOPBACK}:{free_port()}",
    ]
    env = {"KUBECONFIG": str(plane.kubeconfig("manager")), "POD_NAMESPACE": MANAGER_NAMESPACE}
    return Program(contender.name, [*contender.command, *flags], plane.folder, env | {"TMPDIR": str(plane.folder)})


def _wait_ready(manager: Program, probe_port: int) -> None:
    with httpx.Client(base_url=f"http://{LOOPBACK}:{probe_port}", trust_env=False) as http:

        def ready() -> bool:
            with suppress(httpx.TransportError):
                return http.get("/readyz").is_success
            return False

        manager.wait_until(ready)


async def _install_api(client: Client, installation: Installation) -> None:
    await client.create(kinds.NAMESPACE, {"metadata": {"name": MANAGER_NAMESPACE}})
    await _apply(client, [*installation.crds, installation.config_map])
    # KServe asks once, at its start, which kinds exist, and a new CRD is served before it is listed.
    await until("the CRDs to be listed", lambda: _are_listed(client, installation.crds))


async def _are_listed(client: Client, crds: Iterable[Manifest]) -> bool:
    for spec in (crd["spec"] for crd in crds):
        for version in (each["name"] for each in spec["versions"] if each["served"]):
            listing = await client.request("GET", f"/apis/{spec['group']}/{version}")
            if all(resource["name"] != spec["names"]["plural"] for resource in listing["resources"]):
                return False
    return True


def _addressed(configuration: Manifest, port: int, plane: ControlPlane) -> Manifest:
    configuration = copy.deepcopy(configuration)
    for webhook in configuration["webhooks"]:
        path = webhook["clientConfig"]["service"]["path"]
        webhook["clientConfig"] = {"url": f"https://{LOOPBACK}:{port}{path}", "caBundle": plane.ca_bundle}
    return configuration


async def _is_defaulting(client: Client) -> bool:
    """Only the webhook turns the old form of a predictor into `model`."""
    service = {
        "apiVersion": INFERENCE_SERVICE.api_version,
        "kind": INFERENCE_SERVICE.name,
        "metadata": {"name": "old-form", "namespace": "default"},
        "spec": {"predictor": {"sklearn": {"storageUri": "s3://models/old-form"}}},
    }
    return "model" in (await client.create(INFERENCE_SERVICE, service, dry_run=True))["spec"]["predictor"]


async def _apply(client: Client, objects: Iterable[Manifest]) -> None:
    for obj in objects:
        await client.apply(next(kind for kind in _KINDS if kind.describes(obj)), obj)
