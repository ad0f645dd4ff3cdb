"""Which of a multi-model service's TrainedModels fit, in its memory and in its list."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from msgspec import UNSET, UnsetType

from configmap.quantity import canonical_if_valid
from serving.api.containers import SERVER_CONTAINER, container_named, resources_of
from serving.api.model_loading import min_copies
from serving.api.predictor import Predictor
from serving.api.status import ServingObject
from serving.kube.objects import annotations_of
from serving.trained_model.findings import Replica, next_entry
from serving.trained_model.list_parts import ListParts
from serving.trained_model.model_list import Entry, ListedModel, bytes_in


@dataclass(frozen=True)
class StoredList:
    """What a service's ConfigMaps hold. There is a part for each that it may have."""

    parts: Sequence[dict[str, Entry]]
    other_bytes: Sequence[int]
    unmanaged: frozenset[str] = frozenset()
    """Entries that had no TrainedModel when Salver took the list over. They stay until one takes their name."""

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {name: entry for part in self.parts for name, entry in part.items()}


@dataclass(frozen=True)
class Policy:
    memory_limit: int
    admitting: bool = True
    on_demand: bool = False
    shares_memory: bool = True
    """Whether a pod may load every model, as those from before a change to on-demand do."""


@dataclass(frozen=True)
class Allocation:
    parts: list[dict[str, Entry]]
    unmanaged: frozenset[str]
    policy: Policy
    over_memory: frozenset[str]
    over_size: frozenset[str]
    """Models whose present version would take the list past its limit."""

    def lists(self, model: ServingObject) -> bool:
        name = model["metadata"]["name"]
        return any(name in part and describes(part[name], model) for part in self.parts)


def listed_version(model: ServingObject, *, with_uid: bool = False) -> ListedModel:
    source, uid = model["spec"]["model"], _short_uid(model) if with_uid else UNSET
    return ListedModel(source["storageUri"], source["framework"], _as_kserve_spells(source["memory"]), uid)


def describes(entry: Entry, model: ServingObject) -> bool:
    """With a uid or without, so that a change of mode makes no new version."""
    return entry.model_spec == listed_version(model, with_uid=entry.model_spec.uid is not UNSET)


def _short_uid(model: ServingObject) -> str | UnsetType:
    return model["metadata"].get("uid", "")[:8] or UNSET


@lru_cache(maxsize=4096)
def _as_kserve_spells(memory: str | int) -> str:
    """Or taking over would reload the model."""
    return str(canonical_if_valid(memory))


def allocate(
    policy: Policy, models: Iterable[ServingObject], stored: StoredList, replicas: Sequence[Replica] = ()
) -> Allocation:
    """Share out the predictor's memory and the list's room: to listed models first, then to the oldest.

    A listed model is never dropped for lack of memory, and an unlisted one is added only while `admitting`.
    """
    named = {model["metadata"]["name"]: model for model in sorted(models, key=_age)}
    versions = {name: listed_version(model, with_uid=policy.on_demand) for name, model in named.items()}
    unmanaged = stored.unmanaged - versions.keys()
    # A different amount or uid means a new object under an old name, which has no claim to its place.
    present = {
        name: entry
        for name, version in versions.items()
        if (entry := stored.entries.get(name))
        and entry.model_spec.declared == version.declared
        and entry.model_spec.uid in (UNSET, _short_uid(named[name]))
    }
    listed = ListParts([_only(part, present.keys() | unmanaged) for part in stored.parts], stored.other_bytes)

    free = policy.memory_limit - sum(stored.entries[name].model_spec.declared for name in unmanaged)
    over_memory, over_size = set(), set()
    for name in present | versions:
        is_listed = name in present and describes(present[name], named[name])
        version = present[name].model_spec if is_listed else versions[name]
        if version.declared > (free if policy.shares_memory else policy.memory_limit):
            over_memory.add(name)
            if name not in present:
                continue
        if name in present or policy.admitting:
            copies = min_copies(annotations_of(named[name])) if policy.on_demand else None
            if not listed.put(next_entry(name, version, present.get(name), replicas, copies)):
                over_size.add(name)
        if name in present or name not in over_size:
            free -= version.declared
    return Allocation(listed.parts, unmanaged, policy, frozenset(over_memory), frozenset(over_size))


def memory_limit(predictor: Predictor) -> int:
    if predictor.block:
        container = predictor.block.container
    else:
        container = container_named(predictor.containers, SERVER_CONTAINER) or next(iter(predictor.containers), {})
    return bytes_in(resources_of(container, "limits").get("memory", 0))


def _only(part: dict[str, Entry], names: Collection[str]) -> dict[str, Entry]:
    return {name: entry for name, entry in part.items() if name in names}


def _age(model: ServingObject) -> tuple[str, str]:
    return model["metadata"].get("creationTimestamp") or "", model["metadata"]["name"]
