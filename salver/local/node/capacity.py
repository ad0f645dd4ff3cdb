"""What the node offers to the scheduler."""

from collections.abc import Mapping

from serving.kube.client import Client
from serving.kube.kinds import NODE
from serving.kube.objects import Key

NODE_KEY = Key("", "salver")

# Stock runtimes ask for a whole CPU and 2Gi each and use a fraction, so honest figures would run very few of them.
DEFAULT_CAPACITY = {"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "4Ti", "pods": "500"}


async def set_capacity(client: Client, capacity: Mapping[str, str]) -> None:
    """Resources that are not named keep their amounts."""
    if capacity:
        status = {"capacity": capacity, "allocatable": capacity}
        await client.patch(NODE, NODE_KEY, {"status": status}, subresource="status")
