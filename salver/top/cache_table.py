"""The models that pods load on demand, as tables and as JSON."""

from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from salver.top import units
from salver.top.caches import PodCache, hit_rate, mean_load_seconds
from salver.top.table import empty_table
from serving.kube.objects import Manifest
from serving.wording import printable

_NOWHERE = "none"


def caches_table(rows: Sequence[PodCache], *, namespaces: bool, narrow: bool) -> Table:
    # A pod's whole name has its service's in it.
    names = ["NAMESPACE"] * (namespaces and not narrow) + ["NAME"] * narrow + ["POD"]
    figures = ("LOADED", "MEMORY", "HIT/S", "MISS/S", "HIT%", "LOAD", "EVICT/S", "REFUSED")
    table = empty_table(names, figures, narrow=narrow)
    table.columns[len(names) - 1].no_wrap = True
    for row in rows:
        service = f"{row.pod.namespace}/{row.service}" if namespaces else row.service
        cells = {"NAMESPACE": row.pod.namespace, "NAME": service, "POD": _pod_name(row, narrow)}
        table.add_row(*(Text(printable(cells[name])) for name in names), *_cache_cells(row))
    return table


def places_table(rows: Sequence[PodCache], *, narrow: bool) -> Table:
    table = empty_table(("POD", "PLACE", "HOME", "KEPT"), ("REQ/S", "HITS", "MISSES", "LOAD", "IDLE"), narrow=narrow)
    for row in rows:
        table.add_row(Text(printable(_pod_name(row, narrow))), *map(Text, _place_cells(row)))
    return table


def cache_json(row: PodCache) -> Manifest:
    report, recent = row.report, row.recent
    return _pod_json(row) | {
        "loaded": report.loaded,
        "listed": report.listed,
        "siblings": report.siblings,
        "memoryUsedBytes": report.memory_used,
        "memoryLimitBytes": report.memory_limit,
        "memoryIsMeasured": report.is_measured,
        "hitsPerSecond": round(recent.hits / row.seconds, 3),
        "missesPerSecond": round(recent.misses / row.seconds, 3),
        "hitRate": hit_rate(recent),
        "meanLoadSeconds": mean_load_seconds(recent),
        "evictionsPerSecond": round(recent.evictions / row.seconds, 3),
        "refusedPerSecond": round(recent.refused / row.seconds, 3),
    }


def place_json(row: PodCache) -> Manifest:
    model = row.model
    return _pod_json(row) | {
        "place": model.place if model else _NOWHERE,
        "home": row.report.is_home,
        "kept": model.is_kept if model else False,
        "requestsPerSecond": round(row.model_requests / row.seconds, 3),
        "hits": model.hits if model else None,
        "misses": model.misses if model else None,
        "lastLoadSeconds": (model.load_seconds or None) if model else None,
        "idleSeconds": model.idle_seconds if model else None,
    }


def _pod_json(row: PodCache) -> Manifest:
    return {"namespace": row.pod.namespace, "name": row.service, "pod": row.pod.name}


def _pod_name(row: PodCache, narrow: bool) -> str:
    """The whole name takes half of a narrow screen, and a Deployment's pods differ in the last five characters."""
    return row.pod.name[-5:] if narrow else row.pod.name


def _cache_cells(row: PodCache) -> Iterator[Text]:
    report, recent = row.report, row.recent
    yield Text(f"{report.loaded}/{report.listed}")
    yield Text(("" if report.is_measured else "~") + units.bytes_of(report.memory_used, report.memory_limit))
    yield Text(units.rate(recent.hits / row.seconds))
    yield Text(units.rate(recent.misses / row.seconds))
    yield Text(units.percent(hit_rate(recent)))
    yield Text(units.duration(mean_load_seconds(recent)))
    yield Text(units.rate(recent.evictions / row.seconds))
    yield Text(units.rate(recent.refused / row.seconds), "yellow" if recent.refused else "")


def _place_cells(row: PodCache) -> tuple[str, ...]:
    home = "yes" if row.report.is_home else "no"
    if (model := row.model) is None:
        return _NOWHERE, home, "no", "0", "-", "-", "-", "-"
    return (
        model.place,
        home,
        "yes" if model.is_kept else "no",
        units.rate(row.model_requests / row.seconds),
        str(model.hits),
        str(model.misses),
        units.duration(model.load_seconds or None),
        units.age(model.idle_seconds),
    )
