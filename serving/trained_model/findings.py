"""What the pods have found out about a model, and the part of it that its entry keeps for the pods that follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from serving.trained_model.agent_report import FAILURES, AgentReport, ModelReport, State
from serving.trained_model.model_list import Entry, ListedModel, SetAside

_LONGEST_CAUSE = 300


@dataclass(frozen=True)
class NoReport:
    """Why a pod's agent has said nothing."""

    reason: str
    message: str


@dataclass(frozen=True)
class Replica:
    pod: str
    ready: bool
    answer: AgentReport | NoReport


class Finding(NamedTuple):
    replica: Replica
    report: ModelReport
    memory_limit: int


def findings_on(name: str, version: ListedModel, replicas: Sequence[Replica]) -> list[Finding]:
    """Of the pods that mention this version."""
    found = [
        Finding(each, report, each.answer.memory_limit)
        for each in replicas
        if isinstance(each.answer, AgentReport) and (report := each.answer.models.get(name))
    ]
    return [each for each in found if each.report.digest == version.digest]


def first_failure(findings: Sequence[Finding]) -> Finding | None:
    failures = (each for each in findings if each.report.state in FAILURES)
    return min(failures, key=lambda each: FAILURES.index(each.report.state), default=None)


def next_entry(
    name: str, version: ListedModel, stored: Entry | None, replicas: Sequence[Replica], min_copies: int | None
) -> Entry:
    """`min_copies` is None unless the service loads on demand."""
    if stored is None or stored.model_spec != version:
        previous = (stored.model_spec if stored.checked else stored.previous) if stored else None
        stored = Entry(name, version, previous=previous)
    findings = findings_on(name, version, replicas)
    entry = _with_findings(stored, findings, replicas) if findings else stored
    if min_copies is None:
        return Entry(name, version, held_back=entry.held_back, set_aside=entry.set_aside)
    is_current = entry.min_copies == min_copies and not entry.held_back
    return entry if is_current else replace(entry, min_copies=min_copies, held_back=False)


def _with_findings(entry: Entry, findings: list[Finding], replicas: Sequence[Replica]) -> Entry:
    if failure := first_failure(findings):
        set_aside = entry.set_aside
        crashes = [each for each in findings if each.report.state is State.CRASHED_SERVER]
        worst = max(crashes, key=lambda each: each.memory_limit, default=None)
        if worst and (set_aside is None or worst.memory_limit > set_aside.memory_limit):
            set_aside = SetAside(worst.report.message[:_LONGEST_CAUSE], worst.memory_limit)
        held_back = entry.held_back or failure.report.state is State.NO_ROOM
        previous = entry.model_spec if entry.checked else entry.previous
        if set_aside and previous == entry.model_spec:
            previous = None
        return replace(entry, checked=False, previous=previous, held_back=held_back, set_aside=set_aside)

    # A pod that has not heard of this version, or is still replacing the last, would answer with the wrong one.
    settled = {each.replica.pod for each in findings if each.report.state is not State.LOADING}
    is_known = all(each.pod in settled for each in replicas if isinstance(each.answer, AgentReport))
    loads = [each.report for each in findings if each.report.state is State.LOADED]
    if not (loads and is_known) or (entry.checked and not entry.held_back):
        return entry
    measured = max(entry.measured, *(report.measured for report in loads))
    return Entry(entry.model_name, entry.model_spec, checked=True, min_copies=entry.min_copies, measured=measured)
