"""Services whose requests pass through the activator, and which would be stranded if it went."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from configmap.decoding import CONFIG_MAP_NAME
from salver.errors import UserError
from salver.install.waiting import Deadline
from serving.kube import kinds
from serving.kube.client import Client
from serving.kube.objects import Key, key_of
from serving.kube.shapes import data_of
from serving.scale_to_zero.endpoints import is_activated
from serving.scale_to_zero.records import Activation
from serving.wording import some_of


async def behind_activator(client: Client) -> list[Key]:
    services = await client.list(kinds.SERVICE)
    return [key_of(service) for service in services if is_activated(service) or Activation.of(service)]


async def wake_obstacle(client: Client) -> str | None:
    waiting = await behind_activator(client)
    return f"the manager has not yet woken {some_of(waiting)}" if waiting else None


@asynccontextmanager
async def everything_awake(client: Client, namespace: str, deadline: Deadline) -> AsyncIterator[None]:
    """Scale to zero is off meanwhile. The manager must do the waking, since the new pods need its webhook."""
    if not await behind_activator(client):
        yield
        return
    key = Key(namespace, CONFIG_MAP_NAME)
    before = data_of(await client.get(kinds.CONFIG_MAP, key)).get("salver")
    meanwhile = before and json.dumps(_without_scale_to_zero(before))
    await client.patch(kinds.CONFIG_MAP, key, {"data": {"salver": meanwhile}})
    try:
        await deadline.until_clear(partial(wake_obstacle, client))
        yield
    finally:
        await client.patch(kinds.CONFIG_MAP, key, {"data": {"salver": before}})


def _without_scale_to_zero(text: str) -> dict[str, object]:
    try:
        return {name: value for name, value in json.loads(text).items() if name.lower() != "scaletozero"}
    except (ValueError, AttributeError) as error:
        raise UserError(f"key salver of {CONFIG_MAP_NAME} is not a JSON object; correct it first") from error
