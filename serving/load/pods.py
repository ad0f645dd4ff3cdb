"""How the manager reaches a pod's agent: at the pod's address, and through the files that the kubelet mounts."""

from datetime import UTC, datetime

from serving.kube.client import Client
from serving.kube.kinds import POD
from serving.kube.objects import AnyObject, key_of
from serving.kube.shapes import TrimmedPod


def is_running(pod: TrimmedPod) -> bool:
    """It has an address, and its agent may be listening there. It need not be Ready."""
    status = pod.get("status") or {}
    return status.get("phase") == "Running" and "podIP" in status


async def annotate(client: Client, pod: TrimmedPod, name: str, value: str) -> AnyObject:
    """The kubelet refreshes a pod's mounted files about once a minute, or at once when the pod changes."""
    return await client.patch(POD, key_of(pod), {"metadata": {"annotations": {name: value}}})


def timestamp() -> str:
    """A value that changes the pod each time."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")
