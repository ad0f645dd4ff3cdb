"""The models in the server's memory, least recently used first, and making room among them."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Container
from contextlib import suppress
from time import monotonic

from serving.trained_model.on_demand.disk import Disk
from serving.trained_model.on_demand.slot import Outcome, Slot, Work
from serving.trained_model.on_demand.thrashing import Thrashing
from serving.trained_model.puller.loader import Loader
from serving.trained_model.puller.memory import MIB, Need
from serving.trained_model.puller.repository import ServerError

log = logging.getLogger(__name__)

_IN_USE_SECONDS = 2.0
"""How long a load waits for the requests of the models in its way."""
_LOOK_SECONDS = 0.005
_UNRETURNED_BYTES = 8 * MIB


class Room:
    def __init__(self, loader: Loader, disk: Disk, thrashing: Thrashing) -> None:
        self.loaded: OrderedDict[str, Slot] = OrderedDict()
        self.kept: dict[str, int] = {}
        """The models that are never evicted, with their sizes."""
        self.evictions = 0
        self._making = asyncio.Lock()
        self._loader, self._memory, self._disk, self._thrashing = loader, loader.memory, disk, thrashing

    def may_fit(self, name: str, need: Need) -> bool:
        """What is known before a download. Raises Failure for a model that would fit at no time."""
        others = sum(size for kept, size in self.kept.items() if kept != name)
        if need.size + others > self._memory.most_room:
            raise self._memory.too_large(need, ", beside the models that min-copies keeps" if others else "")
        oldest = next((slot for slot in self.loaded.values() if slot.name not in self.kept), None)
        return not (oldest and self._thrashing.protects(monotonic(), oldest.last_used)) or self._fits(need, 0)

    async def make(self, need: Need, own: Slot, spared: Container[str]) -> bool:
        """Evict until a model fits. Returns False if those in its way are in use. `own` may lose its old version."""
        deadline = monotonic() + _IN_USE_SECONDS
        # One at a time, or small models would take the room that a large one has made so far.
        async with self._making:
            return await self._make(need, own, spared, deadline)

    async def _make(self, need: Need, own: Slot, spared: Container[str], deadline: float) -> bool:
        freed, is_stale, has_collected = 0, True, False
        replaced = self._memory.size_of(own.name) if own.loaded else 0
        while not self._fits(need, freed, replaced):
            # The server is asked only when its last figure is what stands in the way.
            if is_stale and self._memory.fits_as_declared(need, freed=replaced):
                is_stale = False
                await self._loader.measure()
            # Much has gone and the server is no smaller, so what went may be garbage that it has yet to collect.
            elif not is_stale and freed > need.peak + _UNRETURNED_BYTES and not has_collected:
                has_collected = True
                await self._loader.measure(collect=True)
            elif victim := self._victim(spared):
                freed += self._memory.size_of(victim.name)
                await self.evict(victim)
                is_stale = True
            elif own.loaded and not own.users:
                await self._unload(own)
                freed, replaced, is_stale = freed + replaced, 0, True
            elif self._memory.reserved or (self._may_come_free(spared) and monotonic() < deadline):
                await asyncio.sleep(_LOOK_SECONDS)  # Looking spares every request the cost of signalling its end.
            elif not has_collected:
                has_collected = True
                await self._loader.measure(collect=True)
            else:
                return not self.loaded and self._fits_alone(need)
        return True

    def _fits_alone(self, need: Need) -> bool:
        """It may take the margin, as it can take no other model down. Raises Failure if even that is too little."""
        if self._memory.used + need.size > self._memory.limit:
            self._memory.note_empty()
            raise self._memory.too_large(need)
        return True

    async def relieve(self) -> None:
        """Evict if the server has grown past its ceiling, as with a model that takes more than it declares."""
        memory = self._memory
        excess, freed = memory.used - (memory.ceiling + memory.limit) // 2, 0
        if excess > 0 and len(self.loaded) > 1:
            await self._loader.measure(collect=True)
        while excess > 0 and memory.used > memory.ceiling and len(self.loaded) > 1 and (victim := self._victim(())):
            # A server that returns nothing would otherwise be emptied.
            if (freed := freed + memory.size_of(victim.name)) > 2 * (excess + memory.limit - memory.ceiling):
                excess = 0
            await self.evict(victim)
            await self._loader.measure()

    def evict(self, slot: Slot) -> "asyncio.Future[Outcome]":
        """From this moment no request is given the model. One that comes waits for the unload, and then loads it."""

        async def unload() -> Outcome:
            try:
                await self._unload(slot)
            finally:
                slot.work = None
                self._disk.put_away(slot, is_cold=not slot.last_used)
            return Outcome.DONE

        self.forget(slot)
        self.evictions += 1
        slot.evicted_at = monotonic() if slot.last_used else slot.evicted_at
        slot.work = Work(None)
        slot.work.task = asyncio.create_task(unload())
        return asyncio.shield(slot.work.task)

    def forget(self, slot: Slot) -> None:
        slot.loaded = None
        self.loaded.pop(slot.name, None)

    async def _unload(self, slot: Slot) -> None:
        self.forget(slot)
        with suppress(ServerError):
            await self._loader.unload(slot.name)
            return
        log.warning("The server did not unload model %s", slot.name)
        self._memory.remove(slot.name)

    def _fits(self, need: Need, freed: int, replaced: int = 0) -> bool:
        memory = self._memory
        kept_by_server = freed if memory.measured is not None else 0
        return memory.fits_as_declared(need, freed=replaced) and memory.fits(need, freed=kept_by_server + replaced)

    def _victim(self, spared: Container[str]) -> Slot | None:
        for slot in self.loaded.values():
            if slot.is_idle and slot.name not in self.kept and slot.name not in spared:
                return None if self._thrashing.protects(monotonic(), slot.last_used) else slot
        return None

    def _may_come_free(self, spared: Container[str]) -> bool:
        now = monotonic()
        others = (slot for slot in self.loaded.values() if slot.name not in self.kept and slot.name not in spared)
        return len(self._memory) > len(self.loaded) or any(
            not self._thrashing.protects(now, slot.last_used) for slot in others
        )
