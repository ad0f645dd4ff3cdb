"""What happened between two samples to the models that pods load on demand."""

from dataclasses import dataclass

from msgspec.structs import astuple

from salver.top.sampling import Sample
from salver.top.spans import Span, spans
from serving.api.labels import SERVICE_LABEL
from serving.kube.objects import Key, key_of, labels_of
from serving.trained_model.cache_report import CacheCounts, CachedModel, CacheReport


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
    rows = (_row(span, model) for span in spans(earlier, later))
    return sorted(rows, key=lambda row: (row.pod.namespace, row.service, row.pod.name))


def find_model(report: CacheReport, name: str | None) -> CachedModel | None:
    return next((each for each in report.models if each.name == name), None)


def hit_rate(counts: CacheCounts) -> float | None:
    requests = counts.hits + counts.misses
    return counts.hits / requests if requests else None


def mean_load_seconds(counts: CacheCounts) -> float | None:
    """With the downloads, which only some loads need."""
    return (counts.download_seconds + counts.load_seconds) / counts.loads if counts.loads else None


def _row(span: Span[CacheReport], name: str | None) -> PodCache:
    start, report = span.start, span.end
    model = find_model(report, name)
    return PodCache(
        pod=key_of(span.pod),
        service=labels_of(span.pod).get(SERVICE_LABEL, ""),
        report=report,
        recent=_gain(start.counts, report.counts) if start else report.counts,
        seconds=span.seconds,
        model=model,
        model_requests=_requests_since(find_model(start, name) if start else None, model) if model else 0,
    )


def _gain(earlier: CacheCounts, later: CacheCounts) -> CacheCounts:
    return CacheCounts(*(max(0, now - then) for then, now in zip(astuple(earlier), astuple(later), strict=True)))


def _requests_since(earlier: CachedModel | None, later: CachedModel) -> int:
    # A model's counts outlast an eviction, but start again when it is changed or listed anew.
    then, now = earlier.hits + earlier.misses if earlier else 0, later.hits + later.misses
    return now - then if now >= then else now
