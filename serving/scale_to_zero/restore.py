"""Undoing scale to zero with no manager running, so that removing Salver strands no model."""

from serving.integrations.keda import KEDA_PAUSE, SCALED_OBJECT
from serving.kube.client import Client
from serving.kube.kinds import DEPLOYMENT, LEASE, SERVICE
from serving.kube.objects import Key, key_of
from serving.scale_to_zero.endpoints import ACTIVATED, ENDPOINT_SLICE, is_activated, slice_key
from serving.scale_to_zero.records import LEASE_LABEL, Activation, SleepPolicy, Target


async def restore_services(client: Client, namespace: str) -> list[str]:
    """Wake every sleeping Deployment and point its Service at its pods. `namespace` is the manager's.

    Returns the Services, as namespace/name. If it is interrupted it can be run again.
    """
    restored = []
    for lease in await client.list(LEASE, namespace, labels=LEASE_LABEL):
        if target := Target.of(lease):
            if target.asleep_at:
                await _wake(client, target.key)
            await _restore_service(client, target.key)
            restored.append(str(target.key))
        await client.delete(LEASE, key_of(lease))
    return restored


async def _wake(client: Client, key: Key) -> None:
    if await client.get(SCALED_OBJECT, key):
        await client.patch(SCALED_OBJECT, key, {"metadata": {"annotations": {KEDA_PAUSE: None}}})
    if (deployment := await client.get(DEPLOYMENT, key)) and deployment["spec"].get("replicas") == 0:
        await client.patch(DEPLOYMENT, key, {"spec": {"replicas": 1}}, subresource="scale")


async def _restore_service(client: Client, key: Key) -> None:
    if service := await client.get(SERVICE, key):
        body = {"metadata": {"annotations": {SleepPolicy.annotation: None, Activation.annotation: None}}}
        spec = {"spec": {"selector": {ACTIVATED: None}}} if is_activated(service) else {}
        await client.patch(SERVICE, key, body | spec)
    await client.delete(ENDPOINT_SLICE, slice_key(key))
