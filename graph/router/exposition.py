"""The steps' metrics as Prometheus scrapes them."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, Metric

from graph.router.metrics import Metrics
from serving.http.exposition import request_families
from serving.http.meter import Totals

_LABELS = ("node", "step")


def step_metrics(metrics: Metrics) -> Iterator[Metric]:
    steps: dict[Sequence[str], Totals] = {labels: meter.totals() for labels, meter in metrics.steps.items()}
    yield from request_families("salver_router_step", "Runs of a step", _LABELS, steps)
    retries = CounterMetricFamily("salver_router_step_retries", "Attempts after a step's first.", labels=_LABELS)
    for labels, totals in steps.items():
        retries.add_metric(labels, totals.retries)
    yield retries
