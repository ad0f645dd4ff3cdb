"""One model's way from what is listed to what the server holds."""

import asyncio
import enum
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from serving.storage.errors import Abandoned
from serving.trained_model.agent_report import ModelReport, State
from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.puller.downloads import Downloads
from serving.trained_model.puller.failure import STILL_SERVING, Failure, as_failure, retry_seconds
from serving.trained_model.puller.loader import Loader
from serving.trained_model.puller.memory import Need
from serving.trained_model.puller.repository import Refused, ServerError
from serving.trained_model.puller.store import Staging, Store

log = logging.getLogger(__name__)


class Loaded(enum.Enum):
    """Whether the server holds the installed version."""

    YES = enum.auto()
    UNKNOWN = enum.auto()
    NO = enum.auto()


@dataclass(frozen=True)
class Dependencies:
    """What all models share."""

    store: Store
    loader: Loader
    downloads: Downloads
    on_attempt: Callable[["Model"], None]


class Model:
    """Work on one model is done by one task, in order; different models go in parallel."""

    def __init__(
        self, name: str, dependencies: Dependencies, installed: ListedModel | None = None, loaded: Loaded = Loaded.NO
    ) -> None:
        self.name = name
        self.wanted = self.installed = installed
        self.loaded = loaded
        self.confirmed_at = 0.0
        self._dependencies = dependencies
        self.gives_way_to: Model | None = None
        self._entry: Entry | None = None
        self._has_served = False
        self._need = Need.of(installed) if installed else Need(0)
        """Of the installed version."""
        self._wanted_need = Need(0)
        self._failure: Failure | None = None
        self._failures = 0
        self._abandoned = asyncio.Event()
        self._woken = asyncio.Event()
        self._interrupted = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_gone(self) -> bool:
        return self.wanted is None and self.installed is None and self._failure is None

    @property
    def is_held_back(self) -> bool:
        return self._failure is not None and self._failure.state is State.NO_ROOM

    @property
    def size(self) -> int:
        return self._wanted_need.size

    def want(self, entry: Entry | None) -> None:
        self._entry, wanted = entry, entry.model_spec if entry else None
        if wanted != self.wanted:
            self._wanted_need = Need.of(wanted) if wanted else Need(0)
            self.wanted, self._failure, self._failures = wanted, None, 0
            self._abandoned.set()
            self.wake()

    def recheck(self) -> None:
        """The server may have restarted."""
        if self.loaded is Loaded.YES:
            self.loaded = Loaded.UNKNOWN
            self._interrupted.set()
            self.wake()

    def wake(self) -> None:
        self._woken.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._converge())

    def report(self) -> ModelReport | None:
        if self.wanted is None:
            return None
        if self._is_loaded():
            return ModelReport(self.wanted.digest, State.LOADED)
        if self._failure is None:
            return ModelReport(self.wanted.digest, State.LOADING)
        serving_old = self.installed not in (None, self.wanted) and self.loaded is not Loaded.NO
        suffix = STILL_SERVING if serving_old else ""
        return ModelReport(self.wanted.digest, self._failure.state, f"{self._failure}{suffix}")

    def _is_loaded(self) -> bool:
        return self.installed == self.wanted and self.loaded is Loaded.YES

    async def _converge(self) -> None:
        while self._woken.is_set():
            self._woken.clear()
            self._abandoned = asyncio.Event()
            failure = await self._attempt()
            if self._abandoned.is_set():
                continue
            self._failure = failure
            self._dependencies.on_attempt(self)
            if failure is None:
                self._failures = 0
                continue
            if failure.state is State.CRASHED_SERVER:
                continue
            pause = retry_seconds(self._failures)
            self._failures += 1
            log.warning("Model %s: %s; trying again in %.0f s", self.name, failure, pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), pause)
            self._woken.set()

    async def _attempt(self) -> Failure | None:
        try:
            if (wanted := self.wanted) is None:
                await self._remove()
            elif self.gives_way_to:
                if self.installed:
                    await self._remove()
                return self._dependencies.loader.memory.no_room(self._wanted_need)
            elif wanted == self.installed:
                await self._restore()
            elif obstacle := await self._obstacle():
                await self._restore()
                return obstacle
            else:
                await self._replace(wanted)
        except Abandoned:
            pass
        except Exception as error:
            return as_failure(self.name, error)
        return None

    async def _remove(self) -> None:
        self.loaded = Loaded.NO
        try:
            await self._dependencies.loader.unload(self.name)
        except ServerError as error:
            raise Failure(State.LOAD_FAILED, "cannot unload", error) from error
        await self._discard_files()
        log.info("Model %s is unloaded", self.name)

    async def _discard_files(self) -> None:
        await asyncio.to_thread(self._dependencies.store.remove, self.name)
        self.installed, self._has_served = None, False
        self._dependencies.loader.memory.remove(self.name)

    async def _restore(self) -> None:
        """Have the server hold the installed version, if there is one. It has had its room before."""
        loader, installed = self._dependencies.loader, self.installed
        if installed is None or self.loaded is Loaded.YES:
            return
        try:
            if self.loaded is Loaded.NO or not await loader.repository.holds(self.name):
                self.loaded = Loaded.NO
                async with loader.turn(self.name, has_loaded=True):
                    await loader.load(self.name, installed, self._need, has_loaded=True)
                log.info("Model %s is loaded", self.name)
            loader.memory.add(self.name, self._need, 0)
        except Failure:
            await self._discard_files()
            raise
        except ServerError as error:
            # Files that never worked are fetched afresh, and must not crash a server that loads all it finds.
            if self.loaded is Loaded.NO and not self._has_served:
                await self._discard_files()
            raise Failure(State.LOAD_FAILED, "cannot load", error) from error
        self._confirm()

    async def _obstacle(self) -> Failure | None:
        """Why the wanted version must not be loaded now. A lone model is tried, since it can take no other down."""
        loader, need = self._dependencies.loader, self._wanted_need
        if self._entry and (refusal := loader.refusal(self._entry)):
            return refusal
        memory = loader.memory
        for collect in (False, True):
            if self._is_alone():
                return None
            await loader.measure(collect=collect and not self.is_held_back)
            if memory.fits(need, freed=memory.size_of(self.name)):
                return None
        return memory.no_room(need)

    def _is_alone(self) -> bool:
        memory = self._dependencies.loader.memory
        return len(memory) == (self.name in memory) and not memory.reserved

    async def _replace(self, wanted: ListedModel) -> None:
        staging, loader = await self._fetch_while_serving(wanted), self._dependencies.loader
        self._wanted_need = self._wanted_need._replace(files=staging.file_bytes)
        try:
            async with loader.turn(self.name, has_loaded=False):
                if obstacle := await self._obstacle():
                    raise obstacle
                await self._swap(staging, wanted)
        except Exception as error:
            with suppress(Failure):
                await self._restore()
            await asyncio.to_thread(staging.close)
            if isinstance(error, Failure):
                raise
            raise Failure(State.LOAD_FAILED, "cannot load", error) from error
        # Not in a `finally`: if the agent stops here, the next one needs the old version to roll back to.
        await asyncio.to_thread(staging.close)
        self.installed, self._need = wanted, self._wanted_need
        self._confirm()
        log.info("Model %s is loaded", self.name)

    async def _swap(self, staging: Staging, wanted: ListedModel) -> None:
        loader, memory = self._dependencies.loader, self._dependencies.loader.memory
        if self.loaded is Loaded.YES:
            self.loaded = Loaded.UNKNOWN  # Some servers drop the old version while they load the new.
        try:
            staging.install()
            before = memory.measured or 0
            await loader.load(self.name, wanted, self._wanted_need, has_loaded=False)
            await loader.measure()
            growth = (memory.measured or 0) - before
            if growth > self._wanted_need.size and memory.used > memory.ceiling and not self._is_alone():
                self._wanted_need = self._wanted_need._replace(measured=growth + self._need.size)
                await loader.unload(self.name)
                raise memory.no_room(self._wanted_need)
        except Exception as error:
            staging.roll_back()
            self.loaded = Loaded.UNKNOWN if self.installed and isinstance(error, Refused) else Loaded.NO
            raise

    async def _fetch_while_serving(self, wanted: ListedModel) -> Staging:
        """The old version serves while the new one is fetched, even if the server restarts meanwhile."""
        fetching = asyncio.create_task(self._dependencies.downloads.stage(self.name, wanted, self._abandoned))
        fetching.add_done_callback(lambda _: self._interrupted.set())
        while self.installed and not fetching.done():
            self._interrupted.clear()
            with suppress(Failure, OSError):
                await self._restore()
                self._dependencies.on_attempt(self)
            await self._interrupted.wait()
        return await fetching

    def _confirm(self) -> None:
        self._dependencies.loader.suspicion.clear(self.name)
        self.loaded, self._has_served, self.confirmed_at = Loaded.YES, True, time.monotonic()
