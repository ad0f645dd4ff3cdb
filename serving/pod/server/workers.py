"""With `--workers`, each process holds its own copy of every model. This keeps them alike.

A worker answers the others on a loopback port of its own. The first one puts all changes in order.
"""

import asyncio
import contextlib
import json
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import httpx
import numpy as np

from serving.http.errors import HttpError, NotFound, Unavailable
from serving.http.headers import JSON
from serving.http.httpx_client import AsyncClient
from serving.http.messages import Request, Response
from serving.pod.server.memory import Effort
from serving.pod.server.metrics import Counts
from serving.pod.server.repository import Repository

_LOOPBACK = "127.0.0.1"


class Workers:
    def __init__(self, own: Repository, ports: Sequence[int]) -> None:
        self.get, self.names = own.get, own.names
        self._ports = ports
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._client = AsyncClient(limits=limits, timeout=None, trust_env=False, verify=False)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._operations: dict[str, Callable[..., Awaitable[Any]]] = {
            "is_ready": own.is_ready,
            "index": own.index,
            "timings": own.timings,
            "memory_used": own.memory_used,
            "load": own.load,
            "unload": own.unload,
            "load_everywhere": self._load_everywhere,
            "unload_everywhere": self._unload_everywhere,
        }

    async def is_ready(self) -> bool:
        return all(await self._ask_each(self._ports, "is_ready"))

    async def load(self, name: str) -> None:
        await self._ask(self._ports[0], "load_everywhere", name)

    async def unload(self, name: str) -> None:
        await self._ask(self._ports[0], "unload_everywhere", name)

    async def index(self, only_ready: bool) -> list[dict[str, str]]:
        return list(await self._ask(self._ports[0], "index", only_ready))

    async def timings(self) -> Mapping[str, Counts]:
        reports = await self._ask_each(self._ports, "timings")
        return {name: np.sum([each[name] for each in reports if name in each], axis=0).tolist() for name in reports[0]}

    async def memory_used(self, effort: Effort) -> int:
        return sum(await self._ask_each(self._ports, "memory_used", effort))

    async def answer_sibling(self, request: Request) -> Response:
        try:
            name, *arguments = json.loads(await request.read())
            work = self._operations[name](*arguments)
        except (ValueError, LookupError, TypeError):
            raise HttpError(404, "this port is for the server's own workers") from None
        # A change that stopped halfway would leave the workers with different models.
        return Response(200, JSON, json.dumps(await asyncio.shield(work)).encode())

    async def _load_everywhere(self, name: str) -> None:
        first, *others = self._ports
        async with self._locks.setdefault(name, asyncio.Lock()):
            await self._ask(first, "load", name)  # If it fails here, nothing has changed.
            try:
                await self._ask_each(others, "load", name)
            except HttpError:
                with contextlib.suppress(HttpError):
                    await self._ask_each(self._ports, "unload", name)
                raise

    async def _unload_everywhere(self, name: str) -> None:
        first, *others = self._ports
        async with self._locks.setdefault(name, asyncio.Lock()):
            with contextlib.suppress(HttpError):  # Only the first knows of a model that failed to load.
                await self._ask_each(others, "unload", name)
            await self._ask(first, "unload", name)

    async def _ask_each(self, ports: Sequence[int], *call: object) -> list[Any]:
        results = await asyncio.gather(*(self._ask(port, *call) for port in ports), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return results

    async def _ask(self, port: int, *call: object) -> Any:
        try:
            response = await self._client.post(f"http://{_LOOPBACK}:{port}/", content=json.dumps(call))
        except httpx.HTTPError:
            raise Unavailable("One of the server's workers has stopped.") from None
        if response.status_code != 200:
            cause = response.json()["error"]
            raise NotFound(cause) if response.status_code == 404 else HttpError(response.status_code, cause)
        return response.json()
