"""Pairs each pod's cumulative report with the one before it, through restarts and readings that failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from salver.top.sampling import Sample
from serving.access.reports import Counts
from serving.kube.objects import key_of
from serving.kube.shapes import Pod
from serving.trained_model.cache_report import CacheReport

Report = TypeVar("Report", Counts, CacheReport)

_SHORTEST = 0.001


@dataclass(frozen=True)
class Span(Generic[Report]):
    pod: Pod
    start: Report | None
    """None for a process that is new, since all of its counts are recent."""
    end: Report
    seconds: float

    @property
    def is_known(self) -> bool:
        """Of an older process that was not read before, no count is known to be recent, so it starts where it ends."""
        return self.start is not self.end


def spans(earlier: Sample[Report], later: Sample[Report]) -> Iterator[Span[Report]]:
    before = {(key_of(pod), report.process): report for pod, report in earlier.read}
    interval = later.taken - earlier.taken
    for pod, report in later.read:
        start, seconds = before.get((key_of(pod), report.process)), interval
        if start and start.clock < report.clock:
            seconds = report.clock - start.clock
        elif start or report.clock > interval:
            start = report
        yield Span(pod, start, report, max(seconds, _SHORTEST))
