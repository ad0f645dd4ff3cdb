"""The counts as Prometheus scrapes them."""

from collections.abc import Iterable
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from serving.access.reports import OUTCOMES, Counts
from serving.http.exposition import page_of
from serving.http.messages import Response
from serving.http.meter import BOUNDS

_LABELS = ("model", "caller")


def counts_page(counts: Counts, further: Iterable[Metric] = ()) -> Response:
    requests = CounterMetricFamily("salver_requests", "Requests, by outcome.", labels=(*_LABELS, "outcome"))
    durations = HistogramMetricFamily(
        "salver_request_duration_seconds", "The time to the answer, or to the start of a stream.", labels=_LABELS
    )
    in_flight = GaugeMetricFamily("salver_requests_in_flight", "Requests that wait or are served.", labels=_LABELS)
    for series in counts.series:
        labels, tally = (series.model, series.caller), series.tally
        for outcome, count in zip(OUTCOMES, tally.outcomes, strict=True):
            requests.add_metric((*labels, outcome), count)
        buckets = zip(map(str, (*BOUNDS, "+Inf")), accumulate(tally.buckets), strict=True)
        durations.add_metric(labels, list(buckets), tally.seconds)
        in_flight.add_metric(labels, series.in_flight)
    return page_of([requests, durations, in_flight, *further])
