"""What a pod that loads on demand tells the manager, `salver top` and Prometheus."""

from collections.abc import Iterable
from time import monotonic

from serving.trained_model.agent_report import ModelReport, State
from serving.trained_model.cache_report import CachedModel, Place
from serving.trained_model.model_list import Entry
from serving.trained_model.on_demand.cache import Cache
from serving.trained_model.on_demand.slot import Slot
from serving.trained_model.puller.failure import STILL_SERVING
from serving.trained_model.puller.memory import Need

_NOT_KEPT = "the models with min-copies would take over three quarters of its room"
_NOTEWORTHY_BYTES = 2**20


def model_reports(cache: Cache, doubtful: Iterable[str], not_kept: Iterable[str]) -> dict[str, ModelReport]:
    entries = cache.listed.entries
    reports = {
        name: ModelReport(entries[name].model_spec.digest, State.NOT_KEPT, _NOT_KEPT)
        for name in not_kept
        if name in entries and entries[name].checked
    }
    for name in {*doubtful, *cache.failures.names(), *(name for name, _ in cache.loader.set_aside)}:
        if name in entries and (report := _report(cache, entries[name])):
            reports[name] = report
    return reports


def _report(cache: Cache, entry: Entry) -> ModelReport | None:
    version, slot = entry.model_spec, cache.slots.get(entry.model_name)
    suffix = STILL_SERVING if entry.fallback else ""
    if refusal := cache.loader.refusal(entry):
        return ModelReport(version.digest, refusal.state, str(refusal))
    if failed := cache.failures.of(entry.model_name, version):
        return ModelReport(version.digest, failed.state, failed.message + suffix)
    if version.declared > cache.memory.most_room and cache.server_is_up.is_set():
        return ModelReport(version.digest, State.NO_ROOM, f"{cache.memory.too_large(Need.of(version))}{suffix}")
    if entry.checked:
        return None
    if slot and version in (slot.loaded, slot.passed):
        is_more = slot.measured > version.declared + _NOTEWORTHY_BYTES
        return ModelReport(version.digest, State.LOADED, measured=slot.measured if is_more else 0)
    return ModelReport(version.digest, State.LOADING if slot and (slot.loaded or slot.work) else State.LISTED)


def cached_models(cache: Cache, name: str | None) -> list[CachedModel]:
    """That one, or else all that are loading or loaded."""
    slots = cache.slots.values() if name is None else filter(None, [cache.slots.get(name)])
    placed = ((slot, _place_of(slot)) for slot in slots)
    now = monotonic()
    return [
        CachedModel(
            slot.name,
            place,
            cache.memory.size_of(slot.name),
            slot.hits,
            slot.misses,
            slot.load_seconds,
            now - (slot.last_used or slot.loaded_at or now) if not slot.users else 0,
            slot.name in cache.room.kept,
        )
        for slot, place in placed
        if place and (place != "disk" or name)
    ]


def _place_of(slot: Slot) -> Place | None:
    if slot.loaded:
        return "memory"
    if slot.work and slot.work.version:
        return "loading"
    return "disk" if slot.files else None
