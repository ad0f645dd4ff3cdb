"""What a cluster already has: KServe, Salver or neither, where, and who leads."""

import asyncio
import time

from configmap.decoding import CONFIG_MAP_NAME
from salver.errors import UserError
from salver.install.bundle import MANAGER, MANAGER_ACCOUNT
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.errors import NotFound
from serving.kube.objects import AnyKind, AnyObject, Key, Kind, Manifest, T, key_of
from serving.kube.shapes import Deployment, Lease

LEASE = "kserve-controller-manager-leader-lock"


def is_salver(manager: Deployment) -> bool:
    """Labels would survive a re-apply of KServe's manifests, and images get mirrored under any name."""
    return manager["spec"]["template"]["spec"].get("serviceAccountName") == MANAGER_ACCOUNT


def main_container(deployment: AnyObject) -> Manifest:
    """KServe puts a metrics proxy beside its manager, and may put it first."""
    containers: list[Manifest] = deployment["spec"]["template"]["spec"]["containers"]
    return next((container for container in containers if container["name"] == "manager"), containers[0])


async def find_namespace(client: Client) -> str | None:
    """Where KServe or Salver is installed, or was: the ConfigMap outlives the manager."""
    signs: dict[AnyKind, str] = {kinds.DEPLOYMENT: MANAGER, kinds.CONFIG_MAP: CONFIG_MAP_NAME}
    for kind, name in signs.items():
        namespaces = sorted(key_of(obj).namespace for obj in await client.list(kind, fields=f"metadata.name={name}"))
        if len(namespaces) > 1:
            raise UserError(f"{kind.name} {name} is in {' and '.join(namespaces)}; choose one with --namespace")
        if namespaces:
            return namespaces[0]
    return None


async def find_manager(client: Client, namespace: str | None) -> Deployment:
    namespace = namespace or await find_namespace(client)
    manager = await client.get(kinds.DEPLOYMENT, Key(namespace, MANAGER)) if namespace else None
    if manager is None:
        where = f"namespace {namespace}" if namespace else "any namespace"
        raise UserError(f"neither KServe nor Salver is installed: there is no Deployment {MANAGER} in {where}")
    return manager


async def list_if_served(client: Client, kind: Kind[T], namespace: str | None = None) -> list[T]:
    try:
        return await client.list(kind, namespace)
    except NotFound:
        return []


async def running_elsewhere(client: Client, namespace: str) -> str | None:
    for manager in await client.list(kinds.DEPLOYMENT, fields=f"metadata.name={MANAGER}"):
        if (other := key_of(manager).namespace) != namespace and manager["spec"].get("replicas"):
            return f"{'Salver' if is_salver(manager) else 'KServe'} runs in namespace {other}"
    return None


async def refuse_other_managers(client: Client, namespace: str) -> None:
    """The Lease keeps two managers apart only if they share a namespace."""
    advice = "Two managers would fight over every model. Install in that namespace, or stop that manager first"
    if other_manager := await running_elsewhere(client, namespace):
        raise UserError(f"{other_manager}. {advice}.")
    for lease in await client.list(kinds.LEASE, fields=f"metadata.name={LEASE}"):
        if (other := key_of(lease).namespace) != namespace and await _is_renewed(client, lease):
            raise UserError(f"{lease['spec']['holderIdentity']} leads from namespace {other}. {advice}.")


async def _is_renewed(client: Client, lease: Lease) -> bool:
    """KServe never releases its Lease, and clocks differ, so only a change shows that the holder is alive."""
    spec = lease.get("spec") or {}
    deadline = time.monotonic() + min(spec.get("leaseDurationSeconds") or 0, 60)
    while spec.get("holderIdentity") and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
        current = await client.get(kinds.LEASE, key_of(lease))
        if current is None or current["spec"] != spec:
            return bool(current and current["spec"].get("holderIdentity"))
    return False
