"""Waiting for a cluster to get somewhere, and saying meanwhile what is in the way."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import click

from salver.errors import UserError
from salver.install.discovery import LEASE
from serving.api.inference_service import INFERENCE_SERVICE
from serving.diagnosis.deployments import is_complete
from serving.diagnosis.pods import STARTING, diagnose_pod, setup_failure
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.errors import ApiError, Unreachable
from serving.kube.objects import Key, condition_of, is_observed, is_terminating, key_of, true_condition
from serving.kube.shapes import Deployment, Pod

Obstacle = Callable[[], Awaitable[str | None]]
"""What is still missing, or None."""


class Deadline:
    """One time limit for all the waits of a command."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._ends_at = time.monotonic() + seconds

    async def until_clear(self, obstacle: Obstacle) -> None:
        said = None
        while True:
            began = time.monotonic()
            try:
                found = await obstacle()
            except Unreachable as error:
                found = str(error)
            if found is None:
                return
            if time.monotonic() > self._ends_at:
                raise UserError(f"gave up after {self._seconds:g} s: {found}. It is safe to run the command again.")
            if found != said:
                click.echo(f"  waiting: {found}")
                said = found
            await asyncio.sleep(0.5 + time.monotonic() - began)  # A costly question is asked less often.


async def crd_obstacle(client: Client, name: str) -> str | None:
    crd = await client.get(kinds.CUSTOM_RESOURCE_DEFINITION, Key("", name)) or {}
    return None if true_condition(crd, "Established") else f"CRD {name} is not served yet"


async def rollout_obstacle(client: Client, key: Key) -> str | None:
    deployment = await client.get(kinds.DEPLOYMENT, key)
    if deployment is None:
        return f"Deployment {key} has been deleted"
    wanted, status = deployment["spec"]["replicas"], deployment.get("status") or {}
    if not is_observed(deployment):
        return f"Deployment {key} has not started to roll out"
    if is_complete(deployment):
        return None
    if failure := condition_of(deployment, "ReplicaFailure"):
        return f"Deployment {key} cannot create pods: {failure.get('message')}"
    diagnosis = next(filter(None, map(_cause_of_wait, await _pods_of(client, deployment))), None)
    ready = max(status.get("availableReplicas", 0) - status.get("replicas", 0) + status.get("updatedReplicas", 0), 0)
    return f"Deployment {key} has {ready} of {wanted} new pods ready" + (f" ({diagnosis})" if diagnosis else "")


async def leader_obstacle(client: Client, manager: Key) -> str | None:
    lease = await client.get(kinds.LEASE, Key(manager.namespace, LEASE))
    holder = lease.get("spec", {}).get("holderIdentity", "") if lease else ""
    deployment = await client.get(kinds.DEPLOYMENT, manager)
    for pod in await _pods_of(client, deployment) if deployment else ():
        hostname = pod["spec"].get("nodeName", "") if pod["spec"].get("hostNetwork") else pod["metadata"]["name"]
        if holder.startswith(hostname.partition(".")[0]) and not is_terminating(pod):
            return None
    return f"the Lease of {holder.partition('_')[0]} has not run out" if holder else "no manager leads yet"


async def webhook_obstacle(client: Client, namespace: str) -> str | None:
    spec = {"predictor": {"sklearn": {"storageUri": "s3://models/probe"}}}
    probe = INFERENCE_SERVICE.manifest({"name": "salver-install-probe", "namespace": namespace}, spec=spec)
    try:
        await client.create(INFERENCE_SERVICE, probe, dry_run=True)
    except ApiError as error:
        # A refusal, by a policy or a quota, still shows that admission works.
        return error.message if error.code >= 500 else None
    return None


async def _pods_of(client: Client, deployment: Deployment) -> list[Pod]:
    labels = ",".join(f"{name}={value}" for name, value in deployment["spec"]["selector"]["matchLabels"].items())
    return await client.list(kinds.POD, deployment["metadata"]["namespace"], labels)


def _cause_of_wait(pod: Pod) -> str:
    diagnosis = diagnose_pod(pod, f"kubectl -n {key_of(pod).namespace}")
    return setup_failure(pod) if diagnosis.reason == STARTING else diagnosis.message
