"""The models that the server holds, and V2's repository extension, through which the agent changes them."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from serving.http.errors import HttpError, NotFound
from serving.pod.server.formats import LoadError
from serving.pod.server.memory import Effort, memory_used
from serving.pod.server.metrics import Counts, Timings
from serving.pod.server.models.model import Model
from serving.pod.server.scheduler import Capacity, Scheduler
from serving.pod.server.tables.forms import shown

log = logging.getLogger(__name__)

# Threads of their own, so that loads never take those of predictions. Few, since each competes with them for the GIL.
_LOADING_THREADS = 2


@dataclass(frozen=True)
class Served:
    model: Model
    scheduler: Scheduler
    timings: Timings


class Models(Protocol):
    """The models of one process, or of all the workers. A call that cannot be met raises HttpError."""

    def get(self, name: str) -> Served: ...

    def names(self) -> list[str]: ...

    async def is_ready(self) -> bool:
        """Whether every model that was there at the start has been tried."""

    async def load(self, name: str) -> None:
        """Load or reload a model. The version that is serving stays until the new one has loaded."""

    async def unload(self, name: str) -> None:
        """Requests that the model has been given are answered."""

    async def index(self, only_ready: bool) -> list[dict[str, str]]:
        """Each model's state. One that is READY has a reason if its last reload failed."""

    async def timings(self) -> Mapping[str, Counts]: ...

    async def memory_used(self, effort: Effort) -> int: ...


class Repository:
    def __init__(self, folder: Path, read: Callable[[str, Path], Model], capacity: Capacity) -> None:
        self._folder, self._read, self._capacity = folder, read, capacity
        self._served: dict[str, Served] = {}
        self._is_ready = False
        self._locations: dict[str, Path] = {}
        self._failures: dict[str, str] = {}
        self._loading: set[str] = set()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._threads = ThreadPoolExecutor(_LOADING_THREADS, "load")

    def require(self, locations: Mapping[str, Path]) -> None:
        """Load these now. Raises LoadError."""
        self._locations |= locations
        for name, location in locations.items():
            self._serve(name, self._read(name, location))

    async def try_all(self, locations: Mapping[str, Path]) -> None:
        """One that fails is logged, and listed in the index."""
        loaded = {location: self._served[name].model for name, location in self._locations.items()}
        self._locations |= locations
        for name, location in locations.items():
            if location in loaded:
                self._serve(name, loaded[location])
        del loaded
        if names := [name for name in locations if name not in self._served]:
            await asyncio.gather(*map(self.load, names), return_exceptions=True)
        self._is_ready = True

    def get(self, name: str) -> Served:
        try:
            return self._served[name]
        except KeyError:
            cause = self._failures.get(name, "")
            raise NotFound(f"Model with name {name[:253]} does not exist. {cause}".rstrip()) from None

    def names(self) -> list[str]:
        return list(self._served)

    async def is_ready(self) -> bool:
        return self._is_ready

    async def load(self, name: str) -> None:
        if name.startswith(".") or "/" in name or "\0" in name or not 0 < len(name) < 256:
            raise HttpError(400, f"{shown(name)} is not the name of a model's folder.")
        # A thread cannot be stopped, so a load that has begun runs to its end even if its caller leaves.
        if failure := await asyncio.shield(self._load(name)):
            raise HttpError(400, failure)

    async def unload(self, name: str) -> None:
        async with self._lock_for(name):
            if self._failures.pop(name, None) is None:
                self.get(name)
            self._served.pop(name, None)
        log.info("Unloaded model %s", name)

    async def index(self, only_ready: bool) -> list[dict[str, str]]:
        states = {} if only_ready else dict.fromkeys(self._failures, "UNAVAILABLE")
        states |= {} if only_ready else dict.fromkeys(self._loading, "LOADING")
        states |= dict.fromkeys(self._served, "READY")
        return [
            {"name": name, "state": state, "reason": self._failures.get(name, "")}
            for name, state in sorted(states.items())
        ]

    async def timings(self) -> Mapping[str, Counts]:
        return {name: served.timings.counts for name, served in self._served.items()}

    async def memory_used(self, effort: Effort) -> int:
        return memory_used(effort)

    async def _load(self, name: str) -> str | None:
        """Returns the cause, if it fails."""
        location = self._locations.get(name, self._folder / name)
        async with self._lock_for(name):
            self._loading.add(name)
            try:
                model = await asyncio.get_running_loop().run_in_executor(self._threads, self._read, name, location)
            except LoadError as error:
                log.error("%s", error)
                with contextlib.suppress(OSError):
                    if location.exists():  # Or every mistyped name would stay in the index.
                        self._failures[name] = str(error)
                return str(error)
            finally:
                self._loading.discard(name)
            self._failures.pop(name, None)
            aliases = [other for other, its in self._locations.items() if its == location and other in self._served]
            for each in dict.fromkeys([name, *aliases]):
                self._serve(each, model)
        return None

    def _serve(self, name: str, model: Model) -> None:
        timings = self._served[name].timings if name in self._served else Timings()
        self._served[name] = Served(model, Scheduler(name, model, self._capacity), timings)
        log.info("Loaded model %s", name)

    def _lock_for(self, name: str) -> asyncio.Lock:
        """Changes to one model happen in the order in which they were asked for."""
        return self._locks.setdefault(name, asyncio.Lock())
