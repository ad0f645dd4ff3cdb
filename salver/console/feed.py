"""The overview, kept current from watches for however many pages are open."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from graph.api import INFERENCE_GRAPH
from salver.console.link import Link
from salver.console.overview import overview
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.errors import Forbidden, NotListed
from serving.kube.informer import Informer
from serving.kube.objects import Manifest
from serving.trained_model.api import TRAINED_MODEL

KINDS = (INFERENCE_SERVICE, TRAINED_MODEL, INFERENCE_GRAPH)

_SHORTEST_PAUSE = 0.1


class Feed:
    """With no namespace, it follows them all."""

    def __init__(self, link: Link, namespace: str | None) -> None:
        self._link = link
        self._namespace = namespace
        self._entries: list[Manifest] = []
        self._latest = b""
        self._published = asyncio.Event()

    async def run(self) -> None:
        """After an outage everything is listed afresh, so no watch is left waiting to try again."""
        link = self._link
        while True:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._watch(link.client))
                await link.wait_for_loss()
                watching.cancel()
            while link.outage:
                if link.is_purged:
                    self._entries = []
                aside = " What is shown is out of date." if self._entries else ""
                self._publish([link.outage + aside], is_current=False)
                await link.retry()

    async def follow(self) -> AsyncIterator[bytes]:
        """The overview as JSON: now, and whenever it differs. A slow reader skips to the latest."""
        seen = b""
        while True:
            while self._latest == seen:
                await self._published.wait()
            yield (seen := self._latest)

    async def _watch(self, client: Client) -> None:
        namespaces = [self._namespace] if self._namespace else []
        informers: list[Informer[ServingObject]] = [
            Informer(client, kind, namespaces=namespaces, optional=True) for kind in KINDS
        ]
        changed, local = asyncio.Event(), self._link.local_settings
        async with asyncio.TaskGroup() as tasks:
            for informer in informers:
                informer.subscribe(lambda old, new: changed.set())
                informer.on_availability(changed.set)
                tasks.create_task(informer.run())
            await asyncio.gather(*(informer.wait_briefly() for informer in informers))
            while True:
                changed.clear()
                began = time.monotonic()
                self._entries = overview(*(informer.list() for informer in informers), local=local)
                self._publish([self._absence(each) for each in informers if not each.available], is_current=True)
                # A busy cluster changes faster than anyone can read, so most of the time goes to other things.
                await asyncio.sleep(max(_SHORTEST_PAUSE, 10 * (time.monotonic() - began)))
                await changed.wait()

    def _publish(self, notices: list[str], *, is_current: bool) -> None:
        where = {"server": self._link.server, "namespace": self._namespace}
        shown = {"current": is_current, "notices": notices, "entries": self._entries}
        self._latest = msgspec.json.encode(where | shown)
        self._published.set()
        self._published = asyncio.Event()

    def _absence(self, informer: Informer[Any]) -> str:
        if not informer.synced:
            return f"None are shown, as the console {NotListed(informer.kind, informer.last_error)}"
        if isinstance(informer.last_error, Forbidden):
            where = f"in namespace {self._namespace}" if self._namespace else "across all namespaces"
            return f"You may not list {informer.kind.plural} {where}, so none are shown."
        return f"The cluster has no CRD for {informer.kind.plural}."
