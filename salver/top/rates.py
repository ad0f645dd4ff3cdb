"""What happened between two samples, for each component."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graph.api import INFERENCE_GRAPH
from salver.top.sampling import Sample
from serving.access.reports import OTHER, OUTCOMES, Counts, Outcome, Series, Tally
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.labels import GRAPH_LABEL, SERVICE_LABEL
from serving.kube.objects import Key, key_of, labels_of
from serving.kube.shapes import Pod
from serving.render.component_metadata import COMPONENT_LABEL
from serving.render.workload import deployment_of

Split = Literal["model", "revision", "caller"]

_KNATIVE_REVISION = "serving.knative.dev/revision"


class Subject(NamedTuple):
    namespace: str
    name: str
    kind: str
    component: str
    part: str
    """The model, revision or caller, if rows are split by one."""


@dataclass
class Figures:
    pods: set[Key] = field(default_factory=set)
    rates: dict[Outcome, float] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0.0))
    recent: Tally = field(default_factory=Tally)
    in_flight: int = 0
    total: int = 0
    """Requests since the pods started."""
    unlabelled: int = 0
    """Pods that are left out, since they cannot tell the one model's requests from others'."""

    @property
    def rate(self) -> float:
        return sum(self.rates.values())

    def add(self, series: Series, recent: Tally, seconds: float) -> None:
        self.in_flight += series.in_flight
        self.total += series.tally.count(*OUTCOMES)
        self.recent += recent
        for outcome in OUTCOMES:
            self.rates[outcome] += recent.count(outcome) / seconds


def compare(
    earlier: Sample[Counts], later: Sample[Counts], by: Split | None, model: str | None = None
) -> dict[Subject, Figures]:
    """The busiest service or graph comes first. With `model`, other models' requests are left out."""
    before = {(key_of(pod), counts.process): counts for pod, counts in earlier.read}
    rows: dict[Subject, Figures] = defaultdict(Figures)
    for pod, counts in later.read:
        subject = _subject(pod, by)
        changes = _changes(before.get((key_of(pod), counts.process)), counts, later.taken - earlier.taken)
        wanted = [change for change in changes if model in (None, change[0].model)]
        for series, recent, seconds in wanted:
            part = {"model": series.model, "caller": series.caller}.get(by or "", subject.part)
            row = rows[subject._replace(part=part)]
            row.pods.add(key_of(pod))
            row.add(series, recent, seconds)
        if may_hide(counts, model):
            rows[subject].unlabelled += 1
        elif not wanted:
            rows[subject].pods.add(key_of(pod))
    return _busiest_first(rows)


def may_hide(counts: Counts, model: str | None) -> bool:
    """Whether the model's requests, if it has had any, are among those that the pod has no label for."""
    labels = {series.model for series in counts.series}
    return model is not None and model not in labels and OTHER in labels


def _changes(earlier: Counts | None, later: Counts, interval: float) -> Iterator[tuple[Series, Tally, float]]:
    """Each series, with what it has gained and in how many seconds."""
    if earlier is None or later.clock <= earlier.clock:
        # All the counts of a new process are recent. Of an older one that was not read before, none is known to be.
        is_new = earlier is None and later.clock <= interval
        return ((series, series.tally if is_new else Tally(), interval) for series in later.series)
    before = {(series.model, series.caller): series.tally for series in earlier.series}
    seconds = later.clock - earlier.clock
    return ((each, each.tally - before.get((each.model, each.caller), Tally()), seconds) for each in later.series)


def _subject(pod: Pod, by: Split | None) -> Subject:
    labels, (namespace, name) = labels_of(pod), key_of(pod)
    revision = labels.get(_KNATIVE_REVISION) or deployment_of(pod)
    part = revision if by == "revision" else ""
    if GRAPH_LABEL in labels:
        return Subject(namespace, labels[GRAPH_LABEL], INFERENCE_GRAPH.name, "router", part)
    component = labels.get(COMPONENT_LABEL, "")
    return Subject(namespace, labels.get(SERVICE_LABEL, name), INFERENCE_SERVICE.name, component, part)


def _busiest_first(rows: dict[Subject, Figures]) -> dict[Subject, Figures]:
    owners: dict[tuple[str, ...], float] = defaultdict(float)
    for subject, row in rows.items():
        owners[subject[:3]] += row.rate
    order = sorted(rows, key=lambda subject: (-owners[subject[:3]], subject[:4], -rows[subject].rate, subject.part))
    return {subject: rows[subject] for subject in order}
