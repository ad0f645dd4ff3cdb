"""The model server's V2 repository API. A call waits for as long as the server is not listening."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from time import monotonic
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from serving.http.errors import ConnectError, HttpError
from serving.http.headers import JSON, first
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.trained_model.server_memory import COLLECT, MEMORY_HEADER, MEMORY_PATH, MemoryUse

log = logging.getLogger(__name__)

_PARALLEL_CALLS = 4
LOAD_SECONDS = 600.0
_QUESTION_SECONDS = 10.0
_RECONNECT_SECONDS = 0.2
_STARTING_SECONDS = 60.0
_DYING_SECONDS = (0, 0.05, 0.25)
_LARGEST_ANSWER = 2**20


class ServerError(Exception):
    """The server did not do what it was asked. The message is shown to the user."""


class Refused(ServerError):
    """The server answered with an error, so it is known to be running and to have changed nothing."""


class ServerEnded(ServerError):
    """It stopped while it had the call."""


class _Answer(NamedTuple):
    status: int
    body: bytes
    memory_used: bytes


class Repository:
    def __init__(self, server: Origin, on_outage: Callable[[], None]) -> None:
        self._server, self._on_outage = server, on_outage
        self._pool = Pool()
        self._listening = False
        self._reconnecting = asyncio.Lock()
        # Separate, so that slow loads do not hide a restart.
        self._commands = asyncio.Semaphore(_PARALLEL_CALLS)
        self._queries = asyncio.Semaphore(_PARALLEL_CALLS)
        self._tells_memory = True
        self.reports_readiness = False
        """Whether `holds` has ever been true. A custom server may offer only load and unload."""

    async def load(self, name: str) -> int | None:
        """Load a model, or replace the version that is loaded. Returns the server's memory, if it tells."""
        used = await self._command(name, "load")
        if not self.reports_readiness:
            with suppress(ServerError):
                await self.holds(name)
        return used

    async def unload(self, name: str) -> None:
        try:
            await self._command(name, "unload")
        except Refused:
            # Servers differ in how they say that there was nothing to unload.
            if await self.holds(name):
                raise

    async def holds(self, name: str) -> bool:
        async with self._queries:
            status, *_ = await self._send(b"GET", f"/v2/models/{quote(name, safe='')}/ready", _QUESTION_SECONDS)
        self.reports_readiness |= status == 200
        return status == 200

    async def memory_used(self, *, collect: bool = False) -> int | None:
        """None from a server that does not say, which is then not asked again."""
        if not self._tells_memory:
            return None
        status, body, _ = await self._send(b"GET", MEMORY_PATH + COLLECT * collect, _QUESTION_SECONDS)
        if status >= 500:
            raise Refused(f"the server answered {status}: {_cause(body)}")
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(body, type=MemoryUse).used
        self._tells_memory = False
        return None

    async def wait_listening(self) -> None:
        """A server that starts loads what it finds. To load that again meanwhile would take its memory twice."""
        if self._listening:
            return
        async with self._reconnecting:
            deadline = monotonic() + _STARTING_SECONDS
            while not self._listening:
                try:
                    status, *_ = await self._exchange(b"GET", "/v2/health/ready", _QUESTION_SECONDS)
                    self._listening = status != 503 or monotonic() > deadline
                except ConnectError:
                    deadline = monotonic() + _STARTING_SECONDS
                except (HttpError, TimeoutError):
                    self._listening = monotonic() > deadline
                if not self._listening:
                    await asyncio.sleep(_RECONNECT_SECONDS)

    async def has_ended(self) -> bool:
        """After a connection broke. A process closes its sockets one by one, so one answer proves nothing."""
        for pause in _DYING_SECONDS:
            await asyncio.sleep(pause)
            if await self.is_gone():
                return True
        return False

    async def is_gone(self) -> bool:
        try:
            await self._exchange(b"GET", "/v2/health/live", 1)
        except ConnectError:
            self.note_outage()
            return True
        except (HttpError, TimeoutError):
            pass
        return False

    def note_outage(self) -> None:
        if self._listening:
            self._listening = False
            log.warning("The model server has stopped listening; its models will be loaded again when it is back")
            self._on_outage()

    async def _command(self, name: str, verb: str) -> int | None:
        async with self._commands:
            path = f"/v2/repository/models/{quote(name, safe='')}/{verb}"
            status, body, used = await self._send(b"POST", path, LOAD_SECONDS)
        # MLServer loads in a worker, and starts another when that dies with all its models.
        if status >= 500 and b"stopped unexpectedly" in body:
            raise ServerEnded(_cause(body))
        if status != 200:
            raise Refused(f"the server answered {status}: {_cause(body)}")
        return int(used) if used.isdigit() else None

    async def _send(self, method: bytes, path: str, timeout: float) -> _Answer:
        while True:
            await self.wait_listening()
            try:
                return await self._exchange(method, path, timeout)
            except ConnectError:
                self.note_outage()
            except TimeoutError as error:
                raise ServerError(f"the server gave no answer within {timeout:.0f} s") from error
            except HttpError as error:
                if await self.has_ended():
                    raise ServerEnded("the server stopped; it may have run out of memory") from error
                raise ServerError(f"the server gave no whole answer: {error}") from error

    async def _exchange(self, method: bytes, path: str, timeout: float) -> _Answer:
        headers, body = (JSON, b"{}") if method == b"POST" else ((), b"")
        async with asyncio.timeout(timeout):
            with closing(await self._pool.request(self._server, method, path.encode(), headers, body)) as reply:
                used = first(reply.headers, MEMORY_HEADER) or b""
                return _Answer(reply.status, await reply.read(_LARGEST_ANSWER), used)


def _cause(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["error"])
    except (ValueError, LookupError, TypeError):
        return body.decode(errors="replace").strip() or "no cause"
