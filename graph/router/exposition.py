"""The router's metrics as Prometheus scrapes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

from graph.router.metrics import Metrics, Totals
from serving.http.messages import Response

_STEP_LABELS = ("node", "step")


def metrics_page(metrics: Metrics) -> Response:
    return Response(200, [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode())], generate_latest(_Collector(metrics)))


@dataclass(frozen=True)
class _Collector:
    metrics: Metrics

    def collect(self) -> Iterator[Metric]:
        steps: dict[Sequence[str], Totals] = {labels: meter.totals() for labels, meter in self.metrics.steps.items()}
        yield from _families("salver_router", "Requests to the graph", (), {(): self.metrics.requests.totals()})
        yield from _families("salver_router_step", "Runs of a step", _STEP_LABELS, steps)
        retries = CounterMetricFamily(
            "salver_router_step_retries", "Attempts after a step's first.", labels=_STEP_LABELS
        )
        for labels, totals in steps.items():
            retries.add_metric(labels, totals.retries)
        yield retries


def _families(prefix: str, subject: str, names: Sequence[str], rows: Mapping[Sequence[str], Totals]) -> list[Metric]:
    requests = CounterMetricFamily(f"{prefix}_requests", f"{subject}, by outcome.", labels=(*names, "outcome"))
    durations = HistogramMetricFamily(
        f"{prefix}_request_duration_seconds",
        f"{subject}, by the time to the answer or to the start of a stream.",
        labels=names,
    )
    for labels, totals in rows.items():
        for outcome, count in totals.outcomes.items():
            requests.add_metric((*labels, outcome), count)
        durations.add_metric(labels, totals.buckets, totals.seconds)
    return [requests, durations]
