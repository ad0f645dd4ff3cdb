"""A pod's models that load on demand, for `salver top`, `salver why` and Prometheus."""

from collections.abc import Iterator
from time import monotonic
from urllib.parse import parse_qs

import msgspec
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from serving.http.headers import JSON
from serving.http.messages import Request, Response
from serving.trained_model.cache_report import CacheReport
from serving.trained_model.on_demand.placement import ranking
from serving.trained_model.on_demand.replica import OwnReplica
from serving.trained_model.on_demand.reports import cached_models

_PREFIX = "salver_model_cache"


def cache_page(replica: OwnReplica, request: Request) -> Response:
    name = parse_qs(request.target.partition(b"?")[2].decode("latin-1")).get("model", [None])[0]
    return Response(200, JSON, msgspec.json.encode(_report(replica, name)))


def cache_metrics(replica: OwnReplica) -> Iterator[Metric]:
    report = _report(replica, "")
    counts = report.counts
    requests = CounterMetricFamily(f"{_PREFIX}_requests", "Requests that this pod served.", labels=["result"])
    requests.add_metric(["hit"], counts.hits)
    requests.add_metric(["miss"], counts.misses)
    evictions = CounterMetricFamily(f"{_PREFIX}_evictions", "Models that made room for others.", labels=["from"])
    evictions.add_metric(["memory"], counts.evictions)
    evictions.add_metric(["disk"], counts.disk_evictions)
    yield from (requests, evictions)
    yield CounterMetricFamily(f"{_PREFIX}_refused", "Misses that got 503 for want of room.", counts.refused)
    yield CounterMetricFamily(f"{_PREFIX}_forwarded", "Requests that a sibling served.", counts.forwarded)
    yield SummaryMetricFamily(f"{_PREFIX}_load_seconds", "Loads, in the server.", counts.loads, counts.load_seconds)
    yield SummaryMetricFamily(f"{_PREFIX}_download_seconds", "Downloads.", counts.downloads, counts.download_seconds)
    for name, meaning, value in (
        ("listed_models", "The service's models.", report.listed),
        ("loaded_models", "Those in this pod's memory.", report.loaded),
        ("memory_bytes", "Used by the server, with its models.", report.memory_used),
        ("memory_limit_bytes", "The server's limit.", report.memory_limit),
        ("disk_bytes", "The models' files.", report.disk_used),
        ("siblings", "The pods that this one can pass a request to.", report.siblings),
    ):
        yield GaugeMetricFamily(f"{_PREFIX}_{name}", meaning, value)
    rates = GaugeMetricFamily(f"{_PREFIX}_busy_model", "Requests a second, of the busiest here.", labels=["model"])
    for model, use in replica.usage.busiest(replica.cache.room.loaded).items():
        rates.add_metric([model], use.rate)
    yield rates


def _report(replica: OwnReplica, name: str | None) -> CacheReport:
    cache, memory = replica.cache, replica.cache.memory
    return CacheReport(
        process=replica.siblings.process[:16],
        clock=monotonic() - replica.started,
        counts=msgspec.structs.replace(
            cache.counts, evictions=cache.room.evictions, disk_evictions=cache.disk.evictions
        ),
        listed=len(replica.listed.entries),
        loaded=len(cache.room.loaded),
        memory_used=memory.used,
        memory_limit=memory.limit if memory.is_limited else 0,
        is_measured=memory.measured is not None,
        room=memory.room,
        disk_used=cache.disk.used,
        disk_limit=min(cache.disk.limit, 2**62),
        siblings=len(set(replica.homes) - {replica.pod}),
        models=cached_models(cache, name),
        is_home=name in replica.listed.entries and ranking(name or "", replica.homes)[0] == replica.pod,
    )
