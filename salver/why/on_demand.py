"""The links of a service that loads its models on demand, and of those models."""

from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from salver.top import units
from salver.top.caches import find_model, hit_rate, mean_load_seconds
from salver.top.sampling import Sample
from salver.why.chain import Link, State, broken, not_reached, ok, waiting
from salver.why.facts import Facts
from serving.api.model_loading import MIN_COPIES, loads_on_demand
from serving.kube.objects import key_of
from serving.trained_model.cache_report import CacheCounts, CachedModel, CacheReport
from serving.wording import counted, some_of

_WORKING_SET_FITS = "WorkingSetFits"
_MORE_ROOM = "Give InferenceService {} more replicas, or raise its predictor's memory limit."
_MOST_COPIES = 5


def service_links(facts: Facts) -> Iterator[Link]:
    if loads_on_demand(facts.resource):
        yield _models(facts.caches)
    if facts.condition(_WORKING_SET_FITS).status == "False":
        summary = "The models in use do not fit in memory, so some requests get 503."
        yield broken("room", summary, facts.condition_evidence(_WORKING_SET_FITS), _MORE_ROOM.format(facts.name))


def model_links(facts: Facts, parent: Facts | None) -> Iterator[Link]:
    loaded = facts.condition("Loaded")
    if parent and loads_on_demand(parent.resource):
        yield _place(facts.name, facts.caches) if loaded.is_true else not_reached("place")
    # Neither of these stops the model from being served, so neither is broken.
    if loaded.is_true and loaded.reason == "NotKept":
        fix = f"Lower {MIN_COPIES} on this model or on others, or give its parent more replicas or memory."
        yield waiting(
            "copies", f"It is served, but not kept as {MIN_COPIES} asks.", facts.condition_evidence("Loaded"), fix
        )
    if loaded.is_true and parent and parent.condition(_WORKING_SET_FITS).status == "False":
        summary = "Its parent is short of memory, so a request that must load it may get 503."
        yield waiting("room", summary, parent.condition_evidence(_WORKING_SET_FITS), _MORE_ROOM.format(parent.name))


def _models(caches: Sample[CacheReport] | None) -> Link:
    if not (caches and caches.read):
        return _unreported("models", caches) or not_reached("models")
    reports = [report for _, report in caches.read]
    counts = CacheCounts(*map(sum, zip(*(astuple(report.counts) for report in reports), strict=True)))
    # A model that is on two pods counts twice, since their reports here name none.
    loaded, listed = sum(report.loaded for report in reports), max(report.listed for report in reports)
    pods = counted(len(reports), "pod") + (f" of {len(reports) + len(caches.unread)}" if caches.unread else "")
    rate, seconds = hit_rate(counts), mean_load_seconds(counts)
    figures = [
        "no requests" if rate is None else f"{units.percent(rate)} hits",
        "no loads" if seconds is None else f"{units.duration(seconds)} a load",
        counted(counts.evictions, "eviction"),
    ]
    return ok("models", f"{listed} listed, {loaded} in memory on {pods}.\nSince they started: {', '.join(figures)}.")


def _place(name: str, caches: Sample[CacheReport] | None) -> Link:
    if not (caches and caches.read):
        return _unreported("place", caches) or ok("place", "Not loaded, as its parent has no Ready pod.")
    found = {key_of(pod).name: find_model(report, name) for pod, report in caches.read}
    copies = [_copy(pod, model) for pod, model in sorted(found.items()) if model and model.place != "disk"]
    if copies:
        more = [f"And on {counted(len(copies) - _MOST_COPIES, 'more pod')}."] if len(copies) > _MOST_COPIES else []
        return ok("place", "\n".join(copies[:_MOST_COPIES] + more))
    homes = sorted(key_of(pod).name for pod, report in caches.read if report.is_home)
    next_load = _next_load(homes, is_on_disk=all(found[home] for home in homes))
    if caches.unread:
        return Link("place", State.UNSEEN, f"Not loaded on the pods that could be read.{next_load}")
    return ok("place", f"Not loaded.{next_load}")


def _copy(pod: str, model: CachedModel) -> str:
    if model.place == "loading":
        return f"Loading on pod {pod}."
    misses = f"{model.misses} {'miss' if model.misses == 1 else 'misses'}"
    figures = f"{counted(model.hits, 'hit')}, {misses}, last loaded in {units.duration(model.load_seconds)}"
    return f"{'Kept in' if model.is_kept else 'In'} memory on pod {pod}: {figures}."


def _next_load(homes: Sequence[str], *, is_on_disk: bool) -> str:
    if not homes:
        return ""
    # Pods that disagree about their siblings may each take themselves for the home.
    where = f"pod {homes[0]}" if len(homes) == 1 else f"one of the pods {some_of(homes)}"
    return f" The next request loads it on {where}{', from its disk' if is_on_disk else ''}."


def _unreported(name: str, caches: Sample[CacheReport] | None) -> Link | None:
    """None if there was no pod to ask."""
    if caches is None or caches.refusal:
        return Link(name, State.UNSEEN, "The pods' reports may not be read.")
    return Link(name, State.UNSEEN, "No pod's report could be read.") if caches.unread else None
