"""What happened between two samples, for each component."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graph.api import INFERENCE_GRAPH
from salver.top.sampling import Sample
from salver.top.spans import Span, spans
from serving.access.reports import OTHER, OUTCOMES, Counts, Outcome, Series, Tally
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.labels import GRAPH_LABEL, SERVICE_LABEL
from serving.kube.objects import AnyObject, Key, key_of, labels_of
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
    unknown: set[Key] = field(default_factory=set)
    """Those of `pods` that add nothing recent, since they were not read before."""
    is_asleep: bool = False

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
    earlier: Sample[Counts],
    later: Sample[Counts],
    by: Split | None,
    model: str | None = None,
    asleep: Iterable[AnyObject] = (),
) -> dict[Subject, Figures]:
    """The busiest service or graph comes first. With `model`, other models' requests are left out."""
    rows: dict[Subject, Figures] = defaultdict(Figures)
    for span in spans(earlier, later):
        subject, pod = _subject(span.pod, by), key_of(span.pod)
        wanted = [(series, recent) for series, recent in _gains(span) if model in (None, series.model)]
        counted_in = []
        for series, recent in wanted:
            part = {"model": series.model, "caller": series.caller}.get(by or "", subject.part)
            counted_in.append(row := rows[subject._replace(part=part)])
            row.add(series, recent, span.seconds)
        if may_hide(span.end, model):
            rows[subject].unlabelled += 1
        elif not wanted:
            counted_in.append(rows[subject])
        for row in counted_in:
            row.pods.add(pod)
            if not span.is_known:
                row.unknown.add(pod)
    # Unless revisions have rows of their own, one that is awake speaks for its component.
    awake = {subject[:4] for subject in rows if by != "revision"}
    for subject in (_subject(deployment, by) for deployment in asleep):
        if subject[:4] not in awake:
            rows.setdefault(subject, Figures(is_asleep=True))
    return _busiest_first(rows)


def revision_of(obj: AnyObject) -> str:
    """Of a pod, a Deployment or its template: the Deployment's name, or that of its Knative revision."""
    return labels_of(obj).get(_KNATIVE_REVISION) or deployment_of(obj)


def may_hide(counts: Counts, model: str | None) -> bool:
    """Whether the model's requests, if it has had any, are among those that the pod has no label for."""
    labels = {series.model for series in counts.series}
    return model is not None and model not in labels and OTHER in labels


def _gains(span: Span[Counts]) -> Iterator[tuple[Series, Tally]]:
    before = {(series.model, series.caller): series.tally for series in (span.start.series if span.start else ())}
    return ((each, each.tally - before.get((each.model, each.caller), Tally())) for each in span.end.series)


def _subject(obj: AnyObject, by: Split | None) -> Subject:
    labels, (namespace, name) = labels_of(obj), key_of(obj)
    part = revision_of(obj) if by == "revision" else ""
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
