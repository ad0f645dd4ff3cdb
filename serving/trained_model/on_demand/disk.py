"""The files of models that load on demand. Only those of a loaded model are where the server looks."""

import asyncio
import secrets
import shutil
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from serving.trained_model.model_list import ListedModel
from serving.trained_model.on_demand.slot import Slot
from serving.trained_model.puller.store import WORK_PREFIX, Staging, Store

_CACHE = ".salver-cache"
_CLEAN_UP_SECONDS = 0.1


class Disk:
    """Each change is one rename, on the event loop, so none can overtake another. Threads delete."""

    def __init__(self, store: Store) -> None:
        self.limit = self.used = self.evictions = 0
        self._store, self._cache = store, store.root / _CACHE
        self._steps: list[Callable[[], None]] = []
        self._unloaded: OrderedDict[str, Slot] = OrderedDict()
        """The least recently used is first."""

    def recover(self) -> list[Slot]:
        """What an earlier agent in this pod left. Raises OSError if the directory is unusable."""
        in_place, cached = self._store.recover().installed, Store(self._cache).recover().installed
        self._store.mark_ready()  # By this a starting server knows that the folder is an agent's.
        slots = []
        for name, version in (cached | in_place).items():
            slots.append(slot := Slot(name, is_in_place=name in in_place))
            if slot.is_in_place:
                self._delete(self._cache / name)
            else:
                self._unloaded[name] = slot
            files = (path for path in self._path(slot).rglob("*") if path.is_file())
            self._count(slot, version, sum(path.stat().st_size for path in files))
        return slots

    def put_in_place(self, slot: Slot) -> None:
        if not slot.is_in_place:
            (self._cache / slot.name).rename(self._store.root / slot.name)
            slot.is_in_place = True
            del self._unloaded[slot.name]

    def put_away(self, slot: Slot, *, is_cold: bool = False) -> None:
        """For a model that is not loaded."""
        if not slot.is_in_place:
            return
        try:
            (self._store.root / slot.name).rename(self._cache / slot.name)
        except OSError:
            self.discard(slot)
            return
        slot.is_in_place = False
        self._unloaded[slot.name] = slot
        self._unloaded.move_to_end(slot.name, last=not is_cold)
        self.trim()

    def installed(self, slot: Slot, version: ListedModel, file_bytes: int) -> None:
        """A download has taken the model's place."""
        if not slot.is_in_place:
            self.discard(slot)
        slot.is_in_place = True
        self._count(slot, version, file_bytes)
        self.trim()

    def discard(self, slot: Slot) -> None:
        if slot.files:
            self._delete(self._path(slot))
            self._unloaded.pop(slot.name, None)
            self._count(slot, None, 0)
            slot.is_in_place = False

    def trim(self) -> None:
        """Loaded models stay, whatever the limit. The others leave a tenth of the volume free."""
        volume = shutil.disk_usage(self._store.root)
        limit = min(self.limit, self.used + volume.free - min(volume.total // 10, self.limit))
        while self.used > limit and (slot := next((each for each in self._unloaded.values() if not each.work), None)):
            self.discard(slot)
            self.evictions += 1

    def _path(self, slot: Slot) -> Path:
        return (self._store.root if slot.is_in_place else self._cache) / slot.name

    def _count(self, slot: Slot, version: ListedModel | None, file_bytes: int) -> None:
        self.used += file_bytes - slot.file_bytes
        slot.files, slot.file_bytes = version, file_bytes

    def close_later(self, staging: Staging) -> None:
        self._clean_up(staging.close)

    def _delete(self, path: Path) -> None:
        with suppress(OSError):
            trash = path.rename(self._store.root / f"{WORK_PREFIX}{secrets.token_hex(8)}")
            self._clean_up(partial(shutil.rmtree, trash, ignore_errors=True))

    def _clean_up(self, step: Callable[[], None]) -> None:
        """Several at a time, since waking a thread costs as much as a small model's deletion."""
        if not self._steps:
            asyncio.get_running_loop().call_later(_CLEAN_UP_SECONDS, self._start_steps)
        self._steps.append(step)

    def _start_steps(self) -> None:
        steps, self._steps = self._steps, []
        asyncio.get_running_loop().run_in_executor(None, lambda: [step() for step in steps])
