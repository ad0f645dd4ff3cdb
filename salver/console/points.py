"""One moment of the charts: each revision's pods, rate, errors and latency. What is not known is None, never zero."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from salver.top.rates import Figures, compare, revision_of
from salver.top.sampling import Sample
from serving.access.reports import OUTCOMES, Counts
from serving.kube.objects import Key, is_ready, is_terminating, key_of
from serving.kube.shapes import Pod

LONGEST_STEP = 15
"""Seconds. The average of a longer time would be drawn as if it were of one moment."""


class Measures(Struct, omit_defaults=True):
    pods: int
    """Those that are Ready."""
    rate: float | None = None
    failed: float | None = None
    """The fraction with a 5xx or a timeout."""
    rejected: float | None = None
    """The fraction with a 4xx, or that the model never saw."""
    p50: float | None = None
    p99: float | None = None


def measure(
    pods: Sequence[Pod], earlier: Sample[Counts] | None, later: Sample[Counts], model: str | None
) -> dict[str, Measures]:
    """By revision. With `model`, only of its requests."""
    serving = {key_of(pod): revision_of(pod) for pod in pods if is_ready(pod) and not is_terminating(pod)}
    ready = Counter(serving.values())
    measures = {name: Measures(ready[name]) for name in map(revision_of, pods)}
    if earlier and later.taken - earlier.taken <= LONGEST_STEP:
        for subject, figures in compare(earlier, later, "revision", model).items():
            expected = {pod for pod, name in serving.items() if name == subject.part}
            measures[subject.part] = _measures(figures, expected)
    return measures


def _measures(figures: Figures, serving: set[Key]) -> Measures:
    recent, known = figures.recent, figures.pods - figures.unknown
    requests = recent.count(*OUTCOMES)
    failed = recent.count("server_error", "timeout")
    return Measures(
        pods=len(serving),
        # Some of the pods give a fair share of errors and a fair latency, but a rate that looks like a fall.
        rate=round(figures.rate, 3) if known and serving <= known else None,
        failed=failed / requests if requests else None,
        rejected=(requests - failed - recent.count("ok")) / requests if requests else None,
        p50=recent.quantile(0.5),
        p99=recent.quantile(0.99),
    )
