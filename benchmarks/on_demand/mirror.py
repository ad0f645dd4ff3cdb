"""The objects of one kind in the default namespace, kept current by a watch."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar

from serving.kube.client import Client
from serving.kube.errors import KubeError
from serving.kube.objects import AnyKind, Manifest
from serving.kube.reflector import Reflector

NAMESPACE = "default"

V = TypeVar("V")


class Mirror(Generic[V]):
    """Keeps only what `read` makes of each object."""

    def __init__(self, read: Callable[[Manifest], V]) -> None:
        self.values: dict[str, V] = {}
        self.writes = 0
        self.listed = asyncio.Event()
        self._read = read
        self._versions: dict[str, str] = {}

    def prepare(self, obj: Manifest) -> Manifest:
        return obj

    def replace(self, namespace: str | None, objects: list[Any], version: str) -> None:
        for name in self.values.keys() - {obj["metadata"]["name"] for obj in objects}:
            self._forget(name)
        for obj in objects:
            self._keep(obj)
        self.listed.set()

    def advance(self, namespace: str | None, event: str, obj: Manifest) -> None:
        if event != "BOOKMARK":
            self._keep(obj)
        if event == "DELETED":
            self._forget(obj["metadata"]["name"])

    def list_failed(self, namespace: str | None, error: KubeError) -> None:
        return None

    def _keep(self, obj: Manifest) -> None:
        name, version = obj["metadata"]["name"], obj["metadata"]["resourceVersion"]
        self.writes += self._versions.get(name) != version
        self.values[name], self._versions[name] = self._read(obj), version

    def _forget(self, name: str) -> None:
        del self.values[name], self._versions[name]


@asynccontextmanager
async def mirror(client: Client, kind: AnyKind, read: Callable[[Manifest], V]) -> AsyncIterator[Mirror[V]]:
    objects = Mirror(read)
    async with asyncio.TaskGroup() as group:
        watch = group.create_task(Reflector(client, kind, NAMESPACE, {}, objects).run())
        await objects.listed.wait()
        yield objects
        watch.cancel()
