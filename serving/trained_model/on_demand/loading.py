"""One model's way into the server: from the disk or from its store, past the models that must make room for it."""

import asyncio
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

from serving.storage.errors import Abandoned
from serving.trained_model.agent_report import State
from serving.trained_model.cache_report import CacheCounts
from serving.trained_model.model_list import Entry, ListedModel
from serving.trained_model.on_demand.disk import Disk
from serving.trained_model.on_demand.failures import Failures
from serving.trained_model.on_demand.room import Room
from serving.trained_model.on_demand.slot import Outcome, Slot, Work
from serving.trained_model.puller.downloads import Downloads
from serving.trained_model.puller.failure import Failure, as_failure
from serving.trained_model.puller.loader import Loader
from serving.trained_model.puller.memory import Need
from serving.trained_model.puller.repository import Refused, ServerEnded, ServerError
from serving.trained_model.puller.store import Staging

_MOST_LOADS = 64


@dataclass
class Loading:
    loader: Loader
    downloads: Downloads
    disk: Disk
    room: Room
    failures: Failures
    counts: CacheCounts
    server_is_up: asyncio.Event
    on_news: Callable[[], None]
    _places: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MOST_LOADS))

    def start(self, slot: Slot, entry: Entry, version: ListedModel, spared: Container[str] | None = None) -> Work:
        """A load that no request has asked for names the models that it must not evict."""
        work = slot.work = Work(version)
        work.task = asyncio.create_task(self._run(slot, entry, version, work, spared))
        return work

    async def _run(
        self, slot: Slot, entry: Entry, version: ListedModel, work: Work, spared: Container[str] | None
    ) -> Outcome:
        outcome, is_news = Outcome.DONE, not entry.checked
        try:
            async with self._places:
                await self.server_is_up.wait()
                is_wanted = spared is not None or slot.waiters
                if is_wanted and not await self._load(slot, entry, version, work, spared or ()):
                    outcome = Outcome.NO_ROOM
                    if not (entry.checked or slot.waiters):
                        raise Failure(State.NO_ROOM, "there is no room to check it beside the models that are in use")
            is_news |= slot.loaded == version and self.failures.clear(slot.name, version)
        except Abandoned:
            pass
        except ServerEnded:
            outcome = Outcome.SERVER_ENDED
        except Exception as error:
            self.failures.note(slot.name, version, as_failure(slot.name, error))
            is_news = True
        finally:
            slot.work = None
            if not slot.loaded:
                self.disk.put_away(slot)
        if is_news:
            self.on_news()
        return outcome

    async def _load(self, slot: Slot, entry: Entry, version: ListedModel, work: Work, spared: Container[str]) -> bool:
        if not self.room.may_fit(slot.name, slot.need(entry, version)):
            return False
        began, staging = monotonic(), None
        if slot.files != version:
            staging = await self.downloads.stage(slot.name, version, work.abandoned)
            self.counts.downloads += 1
            self.counts.download_seconds += monotonic() - began
        try:
            need = slot.need(entry, version, staging.file_bytes if staging else 0)
            has_loaded = version != entry.model_spec or entry.checked or slot.passed == version
            async with self.loader.turn(slot.name, has_loaded=has_loaded):
                if not (self.room.may_fit(slot.name, need) and await self.room.make(need, slot, spared)):
                    return False
                if not has_loaded or need.measured:
                    await self.loader.measure()  # So that its growth is not hidden by memory that is free.
                if work.abandoned.is_set() or not self.server_is_up.is_set():
                    raise Abandoned
                await self._hand_over(slot, version, need, staging, has_loaded=has_loaded)
        finally:
            if staging:
                self.disk.close_later(staging)
        slot.load_seconds, slot.passed = monotonic() - began, None if entry.checked else version
        return True

    async def _hand_over(
        self, slot: Slot, version: ListedModel, need: Need, staging: Staging | None, *, has_loaded: bool
    ) -> None:
        """An older version goes on serving meanwhile, and afterwards if the server refuses this one."""
        began = monotonic()
        try:
            if staging:
                staging.install()
            else:
                self.disk.put_in_place(slot)
            growth = await self.loader.load(slot.name, version, need, has_loaded=has_loaded)
        except Exception as error:
            if staging:
                staging.roll_back()
            elif not isinstance(error, ServerEnded):
                self.disk.discard(slot)
            await self._check_old_version(slot, error)
            raise
        if staging:
            self.disk.installed(slot, version, staging.file_bytes)
        if not self.server_is_up.is_set():
            self.loader.memory.remove(slot.name)
            raise Abandoned
        self.counts.loads += 1
        self.counts.load_seconds += monotonic() - began
        # Memory that was free and is used again is no growth, so one low figure does not outweigh a high one.
        known = max(growth, need.measured // 2)
        slot.loaded, slot.measured = version, known if known > need.size or need.measured else 0
        slot.loaded_at = monotonic()
        is_new = slot.name not in self.room.loaded
        self.room.loaded[slot.name] = slot
        if is_new and not slot.waiters:
            self.room.loaded.move_to_end(slot.name, last=False)  # So the next check evicts it, and no model in use.

    async def _check_old_version(self, slot: Slot, error: Exception) -> None:
        """Unless the server has said no and still holds the old version, nobody knows which one it has."""
        repository = self.loader.repository
        if isinstance(error, Refused):
            with suppress(ServerError):
                if not slot.loaded or await repository.holds(slot.name):
                    return
        self.room.forget(slot)
        self.loader.memory.remove(slot.name)
        if self.server_is_up.is_set():
            with suppress(ServerError):
                await repository.unload(slot.name)
