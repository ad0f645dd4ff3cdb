"""Reading the pods of one service or graph, each second, for its rate limit, its autoscalers and its rollouts."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from serving.access.reports import Grant, Rate
from serving.api.status import ServingObject
from serving.integrations.access import LoadPolicy
from serving.kube.errors import Conflict, KubeError
from serving.kube.objects import Object, is_ready, is_terminating, key_of, labels_of
from serving.kube.shapes import Service, TrimmedPod
from serving.load.allowances import Allowances
from serving.load.changes import Change, PodCounts, extend_history
from serving.load.inquiries import Inquiries
from serving.load.pods import is_running
from serving.load.scaling import Scaler
from serving.readings import Snapshot
from serving.render.component_metadata import COMPONENT_LABEL
from serving.render.workload import deployment_of

log = logging.getLogger(__name__)

_SECONDS, _UNHURRIED_SECONDS = 1.0, 5.0
_NO_POLICY = LoadPolicy()


@dataclass
class Subject:
    """What is to be read, as the controller last saw it."""

    owner: ServingObject
    token: bytes
    rate: Rate | None
    pods: Sequence[TrimmedPod]
    services: Mapping[str, tuple[Service, LoadPolicy]]
    """By name, which is that of the Deployment."""

    def policy_of(self, pod: TrimmedPod) -> LoadPolicy:
        """Under Knative there is none, as its own proxy keeps the concurrency."""
        _, policy = self.services.get(deployment_of(pod), (None, _NO_POLICY))
        return policy


class Reader:
    """`changed` is called when a pod's keys, its room, or whether it can be read, are not what they were."""

    def __init__(
        self, subject: Subject, inquiries: Inquiries, make_scaler: Callable[[], Scaler], changed: Callable[[], None]
    ) -> None:
        self.subject = subject
        self.unread: tuple[str, ...] = ()
        self.lacks_room = False
        self.fingerprints: dict[str, str] = {}
        """Of the keys that each pod has, by its name."""
        self.history: dict[str, list[Snapshot]] = {}
        self._inquiries, self._changed = inquiries, changed
        self._counts: dict[str, PodCounts] = {}
        self._scalers: defaultdict[str, Scaler] = defaultdict(make_scaler)
        self._allowances: dict[bool, Allowances] = {}
        """By whether the pods get copies of requests."""
        self._began = self._last_read = time.monotonic()

    async def run(self) -> None:
        """Call `read` once first."""
        while True:
            await asyncio.sleep(max(self._last_read + _SECONDS - time.monotonic(), 0))
            if not self._is_urgent() and time.monotonic() - self._last_read < _UNHURRIED_SECONDS:
                await asyncio.sleep(_SECONDS)
                continue
            try:
                await self.read(time.monotonic() - self._began)
            except KubeError as error:
                log.warning("Cannot scale %s: %s", key_of(self.subject.owner), error)
            except Exception:
                log.exception("Reading the counts of %s failed, and will be tried again", key_of(self.subject.owner))

    async def read(self, watched_seconds: float = 0) -> None:
        subject, now = self.subject, time.monotonic()
        seconds, self._last_read = now - self._last_read, now
        pods = [pod for pod in subject.pods if is_running(pod)]
        serving = [pod for pod in pods if is_ready(pod) and not is_terminating(pod)]
        replicas = Counter(map(_component, serving))
        asked = [self._inquiries.report(_address(pod), subject.token, replicas[_component(pod)], {}) for pod in pods]
        reports = [await asked[0]] if len(asked) == 1 else await asyncio.gather(*asked)

        self._counts = {_uid(pod): self._counts.get(_uid(pod)) or PodCounts() for pod in pods}
        changes: dict[str, Change] = {}
        for pod, report in zip(pods, reports, strict=True):
            counts = self._counts[_uid(pod)]
            if (report or pod in serving) and (change := counts.take(report, watched_seconds)):
                changes[_uid(pod)] = change
        self._note_states(serving)
        self._extend_history(pods, changes)
        await self._share_rate(pods, changes, seconds, replicas)
        await self._scale(serving, changes)

    def _is_urgent(self) -> bool:
        subject = self.subject
        return bool(
            subject.rate or any(policy.goal for _, policy in subject.services.values()) or _has_canary(subject.pods)
        )

    def _note_states(self, serving: Sequence[TrimmedPod]) -> None:
        named = {key_of(pod).name: self._counts[_uid(pod)] for pod in serving}
        unread = tuple(sorted(name for name, counts in named.items() if counts.is_unread))
        fingerprints = {name: counts.last.keys for name, counts in named.items() if counts.last}
        lacks_room = any(counts.last.lacks_room for counts in named.values() if counts.last)
        if (unread, fingerprints, lacks_room) != (self.unread, self.fingerprints, self.lacks_room):
            self.unread, self.fingerprints, self.lacks_room = unread, fingerprints, lacks_room
            self._changed()

    def _extend_history(self, pods: Sequence[TrimmedPod], changes: Mapping[str, Change]) -> None:
        wanted = {deployment_of(pod) for pod in self.subject.pods} if _has_canary(self.subject.pods) else set()
        for name in self.history.keys() - wanted:
            del self.history[name]
        for name in wanted:
            own = [changes[_uid(pod)] for pod in pods if _uid(pod) in changes and deployment_of(pod) == name]
            extend_history(self.history.setdefault(name, []), time.time(), own)

    async def _share_rate(
        self, pods: Sequence[TrimmedPod], changes: Mapping[str, Change], seconds: float, replicas: Counter[str]
    ) -> None:
        if not (rate := self.subject.rate):
            self._allowances.clear()
            return
        grants: dict[str, dict[str, Grant]] = {}
        for copies in {self.subject.policy_of(pod).is_mirrored_to for pod in pods}:
            if copies not in self._allowances or self._allowances[copies].rate != rate:
                self._allowances[copies] = Allowances(rate)
            uids = (_uid(pod) for pod in pods if self.subject.policy_of(pod).is_mirrored_to == copies)
            used = {uid: changes[uid].usage for uid in uids if uid in changes}
            grants |= self._allowances[copies].share_out(seconds, used)
        await asyncio.gather(
            *(
                self._inquiries.report(_address(pod), self.subject.token, replicas[_component(pod)], own)
                for pod in pods
                if (own := grants.get(_uid(pod)))
            )
        )

    async def _scale(self, serving: Sequence[TrimmedPod], changes: Mapping[str, Change]) -> None:
        subject = self.subject
        unread = {_uid(pod) for pod in serving} - changes.keys()
        for name in self._scalers.keys() - subject.services.keys():
            del self._scalers[name]
        for name, (service, policy) in subject.services.items():
            if not policy.goal:
                continue
            pods = [pod for pod in subject.pods if deployment_of(pod) == name]
            ready = sum(deployment_of(pod) == name for pod in serving)
            if not policy.is_canary:
                # After an abort or a promotion, the canaries' requests are its own.
                pods += [pod for pod in subject.pods if self._shares_load(pod, service)]
            counted = [changes[_uid(pod)] for pod in pods if _uid(pod) in changes]
            is_read = unread.isdisjoint(map(_uid, pods))
            with suppress(Conflict):  # The Deployment has just changed. The next reading is in a second.
                await self._scalers[name].scale(
                    subject.owner, service, policy.goal, counted, subject.token, ready=ready, is_read=is_read
                )

    def _shares_load(self, pod: TrimmedPod, stable: Service) -> bool:
        policy = self.subject.policy_of(pod)
        return policy.is_canary and not policy.is_mirrored_to and _component(pod) == _component(stable)


def _has_canary(pods: Sequence[TrimmedPod]) -> bool:
    return len(pods) > 1 and len(set(map(deployment_of, pods))) > len(set(map(_component, pods)))


def _component(child: Object) -> str:
    return labels_of(child).get(COMPONENT_LABEL, "")


def _address(pod: TrimmedPod) -> str:
    return pod["status"]["podIP"]


def _uid(pod: TrimmedPod) -> str:
    return pod["metadata"]["uid"]
