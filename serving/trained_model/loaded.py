"""A listed model's `Loaded` condition, from its entry and what the parent's pods report."""

from collections.abc import Sequence

from serving.api.conditions import Condition
from serving.trained_model.agent_report import FAILURES, State
from serving.trained_model.findings import NoReport, Replica, findings_on, first_failure
from serving.trained_model.model_list import Entry

LOADED = "Loaded"
NOT_CHECKED = "NotChecked"
_CHECKING = "Checking"
UNDER_WAY = (State.LOADING.value, _CHECKING)

_LONGEST_MESSAGE = 1000
_ON_DEMAND = Condition(LOADED, "True", "OnDemand", "It has been checked, and is loaded when a request needs it.")


def loaded_on_all(entry: Entry, replicas: Sequence[Replica]) -> Condition:
    """False if any replica has failed, or if one that takes traffic is still loading."""
    if unknown := _without_reports(entry, replicas):
        return unknown
    findings = findings_on(entry.model_name, entry.model_spec, replicas)
    holders = {each.replica.pod for each in findings if each.report.state is State.LOADED}
    count = f"loaded on {len(holders)} of {len(replicas)} replicas"
    if failure := first_failure(findings):
        message = f"{count}; pod {failure.replica.pod}: {failure.report.message[:_LONGEST_MESSAGE]}"
        return Condition(LOADED, "False", failure.report.state.value, message)
    serving = (each for each in replicas if each.ready and not isinstance(each.answer, NoReport))
    if not holders or any(each.pod not in holders for each in serving):
        return Condition(LOADED, "False", State.LOADING.value, count)
    return Condition(LOADED, "True", "", count + _note_on_silence(replicas))


def loaded_on_demand(entry: Entry, replicas: Sequence[Replica], stored: Condition | None) -> Condition:
    """It names no pod while all is well, so it outlasts loads, evictions and pods. `stored` is of this version."""
    findings = findings_on(entry.model_name, entry.model_spec, replicas)
    if failure := first_failure(findings):
        message = f"pod {failure.replica.pod}: {failure.report.message[:_LONGEST_MESSAGE]}"
        return Condition(LOADED, "False", failure.report.state.value, message)
    if entry.checked:
        if unkept := next((each for each in findings if each.report.state is State.NOT_KEPT), None):
            message = f"served, but not kept loaded on pod {unkept.replica.pod}: {unkept.report.message[:200]}"
            return Condition(LOADED, "True", State.NOT_KEPT.value, message)
        return _ON_DEMAND
    # A failure stands while the next pod finds out for itself.
    if stored and stored.reason in FAILURES:
        return stored
    if not replicas and not entry.set_aside:
        message = "the service has no running pod to check it; if it sleeps, a request wakes it"
        return Condition(LOADED, "Unknown", NOT_CHECKED, message)
    waiting = Condition(LOADED, "False", _CHECKING, f"being loaded once, as a check{_note_on_silence(replicas)}")
    return _without_reports(entry, replicas) or waiting


def _without_reports(entry: Entry, replicas: Sequence[Replica]) -> Condition | None:
    silent = [(each.pod, each.answer) for each in replicas if isinstance(each.answer, NoReport)]
    if len(silent) < len(replicas):
        return None
    if entry.set_aside and not replicas:
        return Condition(LOADED, "False", State.CRASHED_SERVER.value, entry.set_aside.cause)
    if not replicas:
        return Condition(LOADED, "Unknown", "NoReplica", "the service has no running pod to ask")
    pod, missing = silent[0]
    return Condition(LOADED, "Unknown", missing.reason, f"pod {pod} {missing.message}")


def _note_on_silence(replicas: Sequence[Replica]) -> str:
    notes = (f"; pod {each.pod} {each.answer.message}" for each in replicas if isinstance(each.answer, NoReport))
    return next(notes, "")
