"""Loads take turns, so that the server's growth, or its end, can be put down to one model."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress

from serving.trained_model.agent_report import State
from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.puller.failure import Failure
from serving.trained_model.puller.memory import Memory, Need, in_mib
from serving.trained_model.puller.repository import LOAD_SECONDS, Repository, ServerEnded, ServerError
from serving.trained_model.puller.suspicion import Suspicion

log = logging.getLogger(__name__)

# A slow load goes on, and no longer holds the next one up. One that has never loaded keeps others like it out longer.
_TURN_SECONDS, _FIRST_LOAD_SECONDS = 0.25, 10.0

Identity = tuple[str, str]
"""A model's name, and its version's digest."""


class Loader:
    def __init__(self, repository: Repository, memory: Memory) -> None:
        self.repository, self.memory = repository, memory
        self.set_aside: dict[Identity, str] = {}
        """With the cause."""
        self.is_stopping = False
        """The pod is going, so the server's end is no model's doing."""
        self._turn, self._first_load = asyncio.Lock(), asyncio.Lock()
        self._loading: dict[Identity, bool] = {}
        """Whether each has loaded before."""
        self._begun = 0
        self._at_outage: dict[Identity, bool] = {}
        self.suspicion = Suspicion()

    def is_loading(self, name: str | None = None) -> bool:
        """That model, or any."""
        return any(name in (None, each) for each, _ in self._loading)

    def refusal(self, entry: Entry) -> Failure | None:
        """Why the listed version must not be loaded."""
        cause = self.set_aside.get((entry.model_name, entry.model_spec.digest)) if self.set_aside else None
        if not cause and entry.set_aside and self.memory.limit <= (entry.set_aside.memory_limit or self.memory.limit):
            cause = entry.set_aside.cause
        return Failure(State.CRASHED_SERVER, cause) if cause else None

    def forget_unlisted(self, entries: dict[str, Entry]) -> None:
        for name, digest in list(self.set_aside):
            if name not in entries or entries[name].model_spec.digest != digest:
                del self.set_aside[name, digest]
                self.suspicion.clear(name)

    def note_outage(self) -> None:
        self._at_outage = dict(self._loading)
        self.memory.restart()

    @asynccontextmanager
    async def turn(self, name: str, *, has_loaded: bool) -> AsyncIterator[None]:
        is_suspect = name in self.suspicion
        seconds = LOAD_SECONDS if is_suspect else _FIRST_LOAD_SECONDS
        first_load = nullcontext() if has_loaded and not is_suspect else self.held(self._first_load, seconds)
        async with first_load, self.held(self._turn, _TURN_SECONDS):
            yield

    async def measure(self, *, collect: bool = False) -> None:
        """If the server is too busy to say, the last figure stands."""
        with suppress(ServerError):
            self.memory.note(await self.repository.memory_used(collect=collect))

    async def load(self, name: str, version: ListedModel, need: Need, *, has_loaded: bool) -> int:
        """Returns the bytes by which it made the server grow, or 0. Raises ServerError, or Failure if set aside."""
        memory, identity = self.memory, (name, version.digest)
        before, is_alone = memory.measured, not self._loading
        begun = self._begun = self._begun + 1
        was_suspect = name in self.suspicion
        self._loading[identity] = has_loaded and not was_suspect
        memory.reserved += need.size
        try:
            memory.note(await self.repository.load(name))
        except ServerEnded as error:
            self._blame(identity, error, was_suspect)
            raise
        finally:
            memory.reserved -= need.size
            del self._loading[identity]
        is_known = is_alone and begun == self._begun and before and memory.measured
        return memory.add(name, need, max((memory.measured or 0) - (before or 0), 0) if is_known else 0)

    async def unload(self, name: str) -> None:
        await self.repository.unload(name)
        self.memory.remove(name)

    def put_aside(self, identity: Identity, cause: str) -> None:
        log.error("Model %s is set aside: %s", identity[0], cause)
        self.set_aside[identity] = cause

    def _blame(self, identity: Identity, error: ServerEnded, was_suspect: bool) -> None:
        """At once if it alone was new. A server can also be killed from outside, so any other gets a second try."""
        suspects = self._at_outage if identity in self._at_outage else self._loading
        new = [each for each, has_loaded in suspects.items() if not has_loaded]
        if self.is_stopping or (new and identity not in new):
            return
        self.suspicion.add(identity[0])
        if new == [identity] or was_suspect:
            limit = f" Its limit is {in_mib(self.memory.limit)}." if self.memory.is_limited else ""
            cause = f"set aside, since loading it ended the model server, which crashed or ran out of memory.{limit}"
            self.put_aside(identity, cause)
            raise Failure(State.CRASHED_SERVER, cause) from error

    @asynccontextmanager
    async def held(self, lock: asyncio.Lock, seconds: float) -> AsyncIterator[None]:
        """The time runs only once the server listens, or all that waited through a restart would go together."""
        held: list[asyncio.Lock] = []

        def release() -> None:
            if held:
                held.pop().release()

        await lock.acquire()
        held.append(lock)
        timer = None
        try:
            await self.repository.wait_listening()
            timer = asyncio.get_running_loop().call_later(seconds, release)
            yield
        finally:
            if timer:
                timer.cancel()
            release()
