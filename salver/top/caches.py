"""What happened between two samples to the models that pods load on demand."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import astuple

from salver.top.sampling import Sample
from serving.api.labels import SERVICE_LABEL
from serving.kube.objects import Key, key_of, labels_of
from serving.trained_model.cache_report import CacheCounts, CachedModel, CacheReport

_SHORTEST = 0.001


@dataclass(frozen=True)
class PodCache:
    pod: Key
    service: str
    report: CacheReport
    recent: CacheCounts
    seconds: float
    """What `recent` covers."""
    model: CachedModel | None
    """The one that was asked for, if this pod has it."""
    model_requests: int
    """Its recent hits and misses."""


def compare_caches(earlier: Sample[CacheReport], later: Sample[CacheReport], model: str | None) -> list[PodCache]:
    """By service and pod, so that a row keeps its place from one sample to the next."""
    return sorted(_changes(earlier, later, model), key=lambda row: (row.pod.namespace, row.service, row.pod.name))


def find_model(report: CacheReport, name: str | None) -> CachedModel | None:
    return next((each for each in report.models if each.name == name), None)


def hit_rate(counts: CacheCounts) -> float | None:
    requests = counts.hits + counts.misses
    return counts.hits / requests if requests else None


def mean_load_seconds(counts: CacheCounts) -> float | None:
    """With the downloads, which only some loads need."""
    return (counts.download_seconds + counts.load_seconds) / counts.loads if counts.loads else None


def _changes(earlier: Sample[CacheReport], later: Sample[CacheReport], name: str | None) -> Iterator[PodCache]:
    before = {(key_of(pod), report.process): report for pod, report in earlier.read}
    interval = later.taken - earlier.taken
    for pod, report in later.read:
        start, seconds = before.get((key_of(pod), report.process)), interval
        if start and start.clock < report.clock:
            seconds = report.clock - start.clock
        elif start or report.clock > interval:
            # All the counts of a new process are recent. Of an older one that was not read before, none is known to be.
            start = report
        model = find_model(report, name)
        yield PodCache(
            pod=key_of(pod),
            service=labels_of(pod).get(SERVICE_LABEL, ""),
            report=report,
            recent=_gain(start.counts, report.counts) if start else report.counts,
            seconds=max(seconds, _SHORTEST),
            model=model,
            model_requests=_requests_since(find_model(start, name) if start else None, model) if model else 0,
        )


def _gain(earlier: CacheCounts, later: CacheCounts) -> CacheCounts:
    return CacheCounts(*(max(0, now - then) for then, now in zip(astuple(earlier), astuple(later), strict=True)))


def _requests_since(earlier: CachedModel | None, later: CachedModel) -> int:
    # A model's counts start again when its files leave the disk and come back.
    then, now = earlier.hits + earlier.misses if earlier else 0, later.hits + later.misses
    return now - then if now >= then else now
