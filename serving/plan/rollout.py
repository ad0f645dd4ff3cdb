"""`canaryTrafficPercent` on plain Deployments: which revisions of a component run, and with what share.

The stable Deployment keeps its name and, during a rollout, the template that it has: it is its own record of the
last good revision. The new revision runs beside it as NAME-HASH. Promotion gives the stable Deployment the new
template while the canary takes the traffic, and then the canary goes. At rest there is what KServe would have made.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from serving.api.component import ComponentType
from serving.api.conditions import Condition, Truth
from serving.api.rollout import RolloutSettings
from serving.api.status import ServingObject
from serving.diagnosis.deployments import is_rolled_out, is_serving
from serving.integrations.base import Unit
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import Manifest
from serving.kube.shapes import Deployment
from serving.plan.aborts import Aborts
from serving.plan.analysis import Progress, Steps, progress_key
from serving.plan.frozen import is_frozen, mark_source
from serving.plan.plan import Event
from serving.plan.revision_hashes import RevisionHashes
from serving.plan.revisions import CREATED, GOOD, GOOD_BEFORE, Candidate, Rollout, revision_name, revision_status
from serving.plan.standard import plan_unit
from serving.plan.status import StatusBuilder
from serving.plan.undo import Undo, earlier_revision
from serving.plan.verdicts import PROMOTED, listed
from serving.render.deployment import render_deployment, template_hash
from serving.render.errors import SpecError, checked_settings
from serving.render.workload import Workload
from serving.view import View

ROLLED_OUT = "RolledOut"
MULTI_NODE = "MultiNode"
UNDO_BLOCKED = "UndoBlocked"

_ABORTED, _ROLLED_BACK = "Aborted", "RolledBack"
_UNDONE = "`salver rollout undo` asked for it"
_UNDO_RETRY_SECONDS = 10


@dataclass
class RolloutPlanner:
    owner: ServingObject
    type: ComponentType
    workload: Workload
    deployment: Manifest
    """The one that the spec asks for. `_stable` edits it, so `_wanted` is read before that."""
    hashes: RevisionHashes
    aborts: Aborts
    view: View
    status: StatusBuilder
    wait: bool
    """A Deployment that exists keeps its pods for now, whatever the spec asks for."""
    _events: list[Event] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.settings = checked_settings(RolloutSettings, self.status.service.annotations, "InvalidRollout")
        self.live = self._deployment(self.workload.name)

    def plan(self) -> Rollout:
        if not self.view.config.has("salver"):
            return Rollout(self._stable(), self.settings)
        undo = Undo.of(self.live)
        if undo and undo.revision == self._running == self._wanted and not self.workload.workers:
            rollout = self._undo(undo)
        else:
            rollout = self._decide()
            if undo:
                undo.clear(rollout.stable)
        return replace(rollout, events=self._events)

    def _decide(self) -> Rollout:
        if self.live is None and self.aborts.copied is None and not self.workload.workers:
            return self._start()
        if self.workload.workers or not self._running:
            return self._in_place()
        if self._running == self._wanted:
            catching_up = self._has_canary and not (is_rolled_out(self.live) or self._is_good(self._running))
            return self._promote(self._canary()) if catching_up else self._in_place()
        if self.aborts.covers(self.hashes):
            return self._abort()
        if self._has_revision_to_keep and (self._asks_for_canary or self._has_canary or self._progress):
            return self._run_canary()
        return self._in_place()

    # What there is to go on.

    @cached_property
    def _running(self) -> str:
        """The hash of the stable Deployment's template, or of the one to restore in place of the spec's.

        Empty if there is none, or it is still KServe's.
        """
        if self.live:
            return template_hash(self.live) or ""
        copied = self.aborts.copied
        return copied if copied and not self.hashes.any_in({copied}) else ""

    @cached_property
    def _wanted(self) -> str:
        if self.live and self._running and self._keeps_pods:
            return self._running
        return template_hash(self.deployment) or ""

    @cached_property
    def _keeps_pods(self) -> bool:
        return self.wait or is_frozen(self.status.service, self.live)

    @cached_property
    def _progress(self) -> Progress | None:
        progress = Progress.stored(self.status.stored, self.type)
        return progress if progress and progress.revision == self._wanted else None

    @property
    def _percent(self) -> int:
        percent = self.status.service.components[self.type].canary_traffic_percent
        return 100 if percent is None else max(percent, 0)

    @property
    def _asks_for_canary(self) -> bool:
        return bool(self.settings.steps) or self._percent < 100

    @property
    def _has_canary(self) -> bool:
        return self._deployment(self._name(self._wanted)) is not None

    @property
    def _has_revision_to_keep(self) -> bool:
        """Halfway through an update, the stable Deployment's template is unproven, but some of its pods serve."""
        return self._is_good(self._running) or (is_serving(self.live) and not self._is_good(self._wanted))

    def _deployment(self, name: str) -> Deployment | None:
        return self.view.child(DEPLOYMENT, self.owner, name)

    def _is_good(self, digest: str) -> bool:
        return self.aborts.good == self._name(digest)

    def _was_canary(self, revision: str) -> bool:
        """Whether the stored status has it beside a stable revision."""
        traffic = self.status.stored_component(self.type).get("traffic", [])
        names = {target.get("tag"): target.get("revisionName") for target in traffic}
        was_over = (stored := self.status.stored_condition(ROLLED_OUT)) is not None and stored.is_true
        return "prev" in names and names.get(None) == revision and not was_over

    def _name(self, digest: str) -> str:
        return revision_name(self.workload.name, digest)

    # The outcomes.

    def _start(self) -> Rollout:
        """There is no stable Deployment, and no copy: the component is new, has been stopped, or has lost them."""
        if self.aborts.covers(self.hashes):
            reason = _ROLLED_BACK if self.aborts.failure else _ABORTED
            message = (
                "The revision in the spec was aborted, so it is not started, and there is no Deployment "
                f"{self.workload.name} with the last good one. Apply the manifest of a good one."
            )
            self._set_rolled_out("False", reason, message)
            raise SpecError(reason, message)
        return self._in_place()

    def _in_place(self) -> Rollout:
        rollout = self._rollout(self._stable())
        created = rollout.status[CREATED]
        if self._was_canary(created):
            self._events.append(Event("Normal", "RolloutPromoted", f"Revision {created} has been promoted."))
        if self.workload.workers and self._asks_for_canary:
            self._set_rolled_out("False", MULTI_NODE, "A multi-node predictor has no canary. It is updated in place.")
        elif self._asks_for_canary or self.status.stored_condition(ROLLED_OUT):
            if rollout.status.get(GOOD) == created:
                self._set_rolled_out("True", "RolledOut", f"Revision {created} has all the traffic.")
            else:
                self._set_rolled_out("Unknown", "Updating", f"Revision {created} is starting in place.")
        return rollout

    def _run_canary(self) -> Rollout:
        """Run the wanted revision as a canary, until an operator, its steps or the spec decide on it."""
        canary = self._canary()
        if self._wanted in listed(self.live, PROMOTED):
            return self._promote_once_ready(canary)
        if self.settings.steps:
            return self._step(canary)
        if not self._asks_for_canary:
            return self._promote_once_ready(canary)
        return self._keep_canary(canary, "Progressing", "Promote it, or raise canaryTrafficPercent.")

    def _step(self, canary: Candidate) -> Rollout:
        before, count = self._progress or Progress(self._wanted), len(self.settings.steps)
        steps = Steps(canary, self.workload.name, self._pods_for_step, self.settings, self.view, self._events)
        progress = steps.advance(before)
        if progress.failure:
            return self._abort(progress)
        self._store(progress)
        # The last step's Event goes with a status of its own: a plan that follows a promotion no longer sees steps.
        if before.step >= count and not progress.held:
            return self._promote_once_ready(canary)
        if before.step < count <= progress.step:
            canary.unit.requeue(1)
        canary = replace(canary, percent=steps.percent(progress))
        return self._keep_canary(canary, "WaitingForData" if progress.held else "Progressing", steps.describe(progress))

    def _promote_once_ready(self, canary: Candidate) -> Rollout:
        return self._promote(canary) if canary.is_ready else self._keep_canary(canary)

    def _keep_canary(self, canary: Candidate, reason: str = "", note: str = "") -> Rollout:
        if canary.is_ready:
            self._set_rolled_out(
                "Unknown", reason, f"Revision {canary.service} is a canary at {canary.percent}%. {note}"
            )
        else:
            message = f"Revision {canary.service} gets no traffic until it is Ready. {canary.unit.readiness.message}"
            self._set_rolled_out("Unknown", "CanaryNotReady", message)
        return self._rollout(self._stable(behind=True, rolling_out=True), canary, pending=self._wanted)

    def _promote(self, canary: Candidate) -> Rollout:
        """The canary takes as much of the traffic as it has pods for, while the stable Deployment catches up."""
        percent = 100
        if self.live and is_serving(self.live):
            pods = canary.unit.live[0].get("status", {}).get("availableReplicas", 0)
            percent = min(100, 100 * pods // max(self.live["spec"].get("replicas", 1), 1))
        self._set_rolled_out("Unknown", "Promoting", f"Revision {canary.service} is replacing the stable one.")
        pending = None if self._running == self._wanted else self._wanted
        return self._rollout(self._stable(rolling_out=True), replace(canary, percent=percent), pending=pending)

    def _abort(self, progress: Progress | None = None) -> Rollout:
        progress = progress or self._progress or Progress(self._wanted)
        failure = progress.failure or self.aborts.failure
        is_undone = self._is_good(self._wanted)
        if is_undone:
            self.aborts.good = self._name(self.aborts.undone_to or self._running)
        reason, what = _ABORTED, "was aborted"
        if failure:
            reason, what = _ROLLED_BACK, f"was rolled back: {failure}"
            self._store(replace(progress, failure=failure))
        advice = "The last good revision serves. Change the spec to try again, or run `salver rollout promote`."
        news = f"Revision {self._name(self._wanted)} {what.rstrip('.')}."
        self._set_rolled_out("False", reason, f"{news} {advice}")
        if not self.hashes.any_in(self.aborts.reported):
            self._events.append(Event("Warning", f"Rollout{reason}", news))
        rollout = self._rollout(self._stable(behind=True), pending=self._wanted)
        if is_undone:
            rollout.status.pop(GOOD_BEFORE, None)
        return replace(rollout, aborted=set(self.hashes.own), is_aborted=True, failure=failure)

    def _undo(self, undo: Undo) -> Rollout:
        """From the next pass on it is a rollback like any other, since the stable Deployment has the old template."""
        assert self.live
        if earlier := earlier_revision(undo, self.live, self.workload, self.view):
            self.aborts.go_back(earlier)
            rollout = self._abort(Progress(self._wanted, failure=_UNDONE))
            undo.clear(rollout.stable)
            return rollout
        message = (
            f"The undo waits for ReplicaSet {undo.replica_set}, which is gone or cannot be read. The manager needs "
            f"to get replicasets. To call it off, remove the annotation {Undo.annotation} from the Deployment."
        )
        self._set_rolled_out("False", UNDO_BLOCKED, message)
        rollout = self._decide()
        rollout.stable.requeue(_UNDO_RETRY_SECONDS)
        return rollout

    # Their parts.

    def _rollout(self, stable: Unit, canary: Candidate | None = None, *, pending: str | None = None) -> Rollout:
        created = self._name(pending or template_hash(stable.deployment) or "")
        stored = self.status.stored_component(self.type)
        if self.aborts.good:
            stored = stored | {GOOD: self.aborts.good}
        entry = revision_status(stored, created, None if self.aborts.undone_to else self.live, canary)
        return Rollout(stable, self.settings, entry, pending, canary)

    def _stable(self, *, behind: bool = False, rolling_out: bool = False) -> Unit:
        """One that is `behind` stays on its template, though the spec asks for another."""
        service = self.status.service
        is_restored = behind and (self.live is None or bool(self.aborts.undone_to))
        ports = self.aborts.restore_template(self.deployment) if is_restored else None
        unit = plan_unit(
            self.owner,
            self.workload,
            self.deployment,
            self.view,
            role=self.type,
            rolling_out=rolling_out or (self.type == "predictor" and bool(service.spec.canary)),
            keep_pods=(behind or self._keeps_pods) and not self.aborts.undone_to,
            ports=ports,
        )
        mark_source(service, unit.deployment, up_to_date=not (behind or self.wait))
        return unit

    def _canary(self) -> Candidate:
        workload = replace(self.workload, name=self._name(self._wanted))
        if self.settings.steps and (pods := self._pods_for_step(self._progress.step if self._progress else 0)):
            workload = replace(workload, scaling=replace(workload.scaling, min_replicas=pods))
        deployment = render_deployment(workload, self.view.config)
        unit = plan_unit(
            self.owner, workload, deployment, self.view, role=self.type, canary=True, keep_pods=self._keeps_pods
        )
        return Candidate("canary", unit, self._percent)

    def _pods_for_step(self, step: int) -> int:
        """Its share of the stable revision's, or it would be judged on its queue. Zero if its minimum is enough."""
        scaling, steps = self.workload.scaling, self.settings.steps
        if not self.live or self.workload.autoscaler_class in ("external", "none"):
            return 0
        stable = min(self.live["spec"].get("replicas", 1), scaling.max_replicas or 1)
        pods = math.ceil(stable * steps[min(step, len(steps) - 1)] / 100)
        return pods if pods > max(scaling.floor, 1) else 0

    def _store(self, progress: Progress) -> None:
        self.status.fields.setdefault("annotations", {})[progress_key(self.type)] = progress.encode()

    def _set_rolled_out(self, truth: Truth, reason: str, message: str) -> None:
        self.status.conditions.append(Condition(ROLLED_OUT, truth, reason, message))
