"""One pod's models, as requests see them: a request holds its model, and the first one to miss loads it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

from serving.http.errors import NotFound, Unavailable, UpstreamError
from serving.http.queue import Queue, QueueFull
from serving.http.urls import Origin
from serving.trained_model.cache_report import CacheCounts
from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.on_demand.disk import Disk
from serving.trained_model.on_demand.failures import Failures, cannot_load
from serving.trained_model.on_demand.loading import Loading
from serving.trained_model.on_demand.room import Room
from serving.trained_model.on_demand.slot import Outcome, Slot
from serving.trained_model.on_demand.suspects import Suspects
from serving.trained_model.on_demand.thrashing import Thrashing
from serving.trained_model.puller.downloads import PARALLEL_DOWNLOADS, Downloads
from serving.trained_model.puller.loader import Loader
from serving.trained_model.puller.memory import Memory
from serving.trained_model.puller.mounted_list import MountedList
from serving.trained_model.puller.repository import Repository, ServerError
from serving.trained_model.puller.store import Store

_LOAD_SECONDS = 60.0
_DISK_PER_MEMORY = 4
_WAITING_FOR_EACH, _WAITING_IN_ALL = 1024, 4096


class ServerDown(Unavailable):
    def __init__(self) -> None:
        super().__init__("the model server is starting")


class UnknownModel(NotFound):
    def __init__(self, name: str) -> None:
        super().__init__(f"Model with name {name[:253]} does not exist.")


class Cache:
    def __init__(
        self, listed: MountedList, model_dir: Path, server: Origin, memory_limit: int, on_news: Callable[[], None]
    ) -> None:
        store = Store(model_dir)
        self.listed = listed
        self.slots: dict[str, Slot] = {}
        """Of the models that this pod has ever had to do with."""
        self.counts, self.failures, self.thrashing = CacheCounts(), Failures(), Thrashing()
        self.memory, self.disk = Memory(memory_limit), Disk(store)
        self.repository = Repository(server, self._note_outage)
        self.loader = Loader(self.repository, self.memory)
        self.room = Room(self.loader, self.disk, self.thrashing)
        self.suspicion = self.loader.suspicion
        self.suspects = Suspects(self.loader, on_news)
        self.server_is_up = asyncio.Event()
        downloads = Downloads(store, PARALLEL_DOWNLOADS)
        self.loading = Loading(
            self.loader, downloads, self.disk, self.room, self.failures, self.counts, self.server_is_up, on_news
        )
        self._queue = Queue[str](_WAITING_FOR_EACH, _WAITING_IN_ALL)
        self._strays: set[str] = set()
        """Those that the server may hold though nobody counts them."""
        self._server_is_down = asyncio.Event()

    def start(self) -> None:
        """Raises OSError if the directory is unusable."""
        self.slots = {slot.name: slot for slot in self.disk.recover()}
        self.take_list()
        self._note_outage()

    def slot(self, name: str) -> Slot:
        return self.slots.get(name) or self.slots.setdefault(name, Slot(name))

    def entry(self, name: str) -> Entry:
        if (entry := self.listed.entries.get(name)) is None:
            raise UnknownModel(name)
        return entry

    def hold_if_loaded(self, name: str) -> Slot | None:
        """The model stays loaded until `release`. Raises UnknownModel."""
        entry, slot = self.entry(name), self.room.loaded.get(name)
        if slot is None or not self._may_answer(slot, entry):
            return None
        slot.users += 1
        slot.hits += 1
        self.counts.hits += 1
        self.thrashing.note_hit()
        return slot

    async def hold(self, name: str, *, waits_for_server: bool) -> Slot:
        """After a miss. Raises HttpError. A load that takes too long goes on for the next request."""
        self._next_version(self.entry(name))
        if not (waits_for_server or self.server_is_up.is_set() or self.loader.is_loading(name)):
            raise ServerDown
        slot, seconds = self.slot(name), self.listed.settings.load_seconds or _LOAD_SECONDS
        slot.misses += 1
        self.counts.misses += 1
        self.thrashing.begin_miss(monotonic(), slot.evicted_at, slot.load_seconds)
        slot.waiters += 1
        try:
            with self._queue.place(name):
                async with asyncio.timeout(seconds):
                    await self._wait_until_loaded(slot, waits_for_server)
        except TimeoutError:
            raise Unavailable(f"model {name} has not loaded within {seconds:g} s, and is still loading") from None
        except QueueFull:
            self.counts.refused += 1
            self.thrashing.note_refusal(monotonic())
            raise
        finally:
            slot.waiters -= 1
            self.thrashing.end_miss(monotonic())
        slot.users += 1
        return slot

    def release(self, slot: Slot, began: float) -> None:
        slot.users -= 1
        slot.last_used = now = monotonic()
        slot.busy_seconds += now - began
        if slot.loaded:
            self.room.loaded.move_to_end(slot.name)

    def is_usable(self, entry: Entry) -> bool:
        """Whether a request for it is expected to be answered."""
        has_failed = self.loader.refusal(entry) or self.failures.of(entry.model_name, entry.model_spec)
        return bool(entry.fallback or not has_failed)

    async def is_lost(self, slot: Slot) -> bool:
        """After the server's 404. One that restarted between two looks has none of its models."""
        with suppress(ServerError):
            if slot.loaded and not await self.repository.holds(slot.name) and self.repository.reports_readiness:
                if slot.work:
                    await asyncio.shield(slot.work.task)  # Some servers have a gap between two versions.
                else:
                    self.repository.note_outage()
                return True
        return not slot.loaded

    def take_list(self) -> None:
        entries, settings = self.listed.entries, self.listed.settings
        self.memory.assumed_own = settings.server_bytes
        self.disk.limit = _DISK_PER_MEMORY * self.memory.limit if settings.disk_bytes is None else settings.disk_bytes
        self.loader.forget_unlisted(entries)
        self.failures.forget_unlisted(entries)
        for slot in self.slots.values():
            entry = entries.get(slot.name)
            if entry and entry.checked:
                slot.passed = None
            if slot.work and slot.work.version not in ((entry.model_spec, entry.previous) if entry else ()):
                slot.work.abandoned.set()
        self.disk.trim()

    async def drop(self, slot: Slot) -> None:
        """All that an idle slot has."""
        if slot.loaded:
            await self.room.evict(slot)
        if slot.is_idle and not slot.loaded:
            self.disk.discard(slot)
            del self.slots[slot.name]

    async def follow_server(self) -> None:
        """Whenever the server starts, have it hold nothing that is not counted."""
        while True:
            await self._server_is_down.wait()
            self._server_is_down.clear()
            await self.repository.wait_listening()
            while self._strays:
                with suppress(ServerError):
                    await self.repository.unload(self._strays.pop())
            await self.loader.measure()
            if not self._server_is_down.is_set():
                self.server_is_up.set()

    def _note_outage(self) -> None:
        self.server_is_up.clear()
        self._server_is_down.set()
        self.loader.note_outage()
        for slot in self.slots.values():
            if slot.is_in_place or slot.work:
                self._strays.add(slot.name)
                self.room.forget(slot)
                self.memory.remove(slot.name)
                if not slot.work:
                    self.disk.put_away(slot)

    def _may_answer(self, slot: Slot, entry: Entry) -> bool:
        """A version that is loaded here may have been set aside since, for what it did to another pod."""
        if slot.loaded == entry.model_spec:
            return not self.loader.refusal(entry)
        return slot.loaded is not None and slot.loaded == entry.previous

    async def _wait_until_loaded(self, slot: Slot, waits_for_server: bool) -> None:
        while not self._may_answer(slot, entry := self.entry(slot.name)):
            version = self._next_version(entry)
            if not (waits_for_server or self.server_is_up.is_set() or self.loader.is_loading(slot.name)):
                raise ServerDown
            work = slot.work or self.loading.start(slot, entry, version)
            outcome = await asyncio.shield(work.task)
            if outcome is Outcome.NO_ROOM:
                raise QueueFull(f"there is no room for model {slot.name} beside the models that are in use")
            if outcome is Outcome.SERVER_ENDED:
                raise UpstreamError(f"the model server ended while it loaded model {slot.name}")

    def _next_version(self, entry: Entry) -> ListedModel:
        """The listed one, unless it has failed."""
        name, wanted = entry.model_name, entry.model_spec
        allowed = [*(() if self.loader.refusal(entry) else (wanted,)), *filter(None, [entry.fallback])]
        failed = [self.failures.of(name, version) for version in allowed]
        if None in failed:
            return allowed[failed.index(None)]
        if failed and failed[-1] and failed[-1].is_due(for_a_request=True):
            return allowed[-1]
        raise cannot_load(name)
