"""The controller of keys, limits and counts. Its keys are the services, or the graphs, that ask for any.

It keeps the Secrets read and the pods' files current, and publishes what it learns for the planner and the activators.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import monotonic

import msgspec

from serving.access.keys import component_digests, digest
from serving.access.layout import ACCESS, POD_SETTINGS
from serving.access.reports import PodSettings
from serving.api.access import AUTH_SECRET, AccessSettings, access_mode
from serving.api.load_balancing import LEAST_REQUESTS, LOAD_BALANCING
from serving.api.status import ServingObject
from serving.context import Context
from serving.controllers.cached_view import watch_pods
from serving.diagnosis.pods import has_ended
from serving.integrations.access import LoadPolicy
from serving.kube.children import whole
from serving.kube.client import Client
from serving.kube.controller import Controller
from serving.kube.errors import NotFound
from serving.kube.kinds import SERVICE
from serving.kube.objects import (
    AnyKind,
    Key,
    Object,
    annotations_of,
    is_controlled_by,
    is_ready,
    is_terminating,
    key_of,
    labels_of,
)
from serving.kube.rates import doubling
from serving.kube.shapes import TrimmedPod
from serving.load.inquiries import Inquiries, activator_key
from serving.load.pods import annotate, timestamp
from serving.load.reader import Reader, Subject
from serving.load.scaling import Scaler
from serving.load.secrets import Keys, Token, ensure_token, read_keys
from serving.readings import Reading
from serving.render.workload import deployment_of
from serving.scale_to_zero.replicas import Replicas

KEYS_CHANGED = "salver.dev/keys-changed"

_FIELD_MANAGER = "salver-load"
_BY_PARENT = "counted-parent"

# To watch a Secret takes the right to list them all. So each is fetched again and again, but not over 20 a second.
_SECRET_SECONDS, _SECRETS_A_SECOND = 5, 20
_TOKEN_TURNS = 12
"""A token that is in order is looked at this much less often."""
_MOST_REFRESHES = 6


def setup(context: Context, kind: AnyKind, label: str) -> Controller:
    return _Reconciler(context, kind, label).controller


@dataclass
class _State:
    uid: str
    token: Token = field(default_factory=Token)
    keys: Keys | None = None
    token_read: float = -math.inf
    keys_read: float = -math.inf
    reader: Reader | None = None
    task: asyncio.Task[None] | None = None
    refreshes: int = 0
    next_refresh: float = 0


class _Reconciler:
    def __init__(self, context: Context, kind: AnyKind, label: str) -> None:
        self.controller = Controller(f"{kind.name.lower()}-load", self._reconcile)
        self._cluster, self._readings, self._label = context.cluster, context.readings, label
        self._client = Client(context.cluster.client.transport, _FIELD_MANAGER)
        self._parents = context.cluster.watch(kind)
        self._services = context.cluster.children(SERVICE)
        self._pods = watch_pods(context.cluster, label)
        self._states: dict[Key, _State] = {}
        self._protected: set[Key] = set()

        self._pods.add_index(_BY_PARENT, lambda pod: [str(self._parent_of(pod))] if ACCESS in labels_of(pod) else [])
        self._parents.on_change(self._on_parent)
        self._pods.on_change(self._on_child)
        self._services.on_change(self._on_child)

    @cached_property
    def _inquiries(self) -> Inquiries:
        return Inquiries()

    def _parent_of(self, child: Object) -> Key:
        return Key(key_of(child).namespace, labels_of(child).get(self._label, ""))

    def _on_parent(self, parent: ServingObject) -> None:
        if access_mode(parent):
            self.controller.enqueue(key_of(parent))

    def _on_child(self, child: Object) -> None:
        if self._states and (key := self._parent_of(child)) in self._states:
            self.controller.enqueue(key)

    async def _reconcile(self, key: Key) -> float | None:
        owner = self._parents.get(key)
        is_wanted = owner and access_mode(owner) and not is_terminating(owner)
        if (state := self._states.get(key)) and not (owner and is_wanted and state.uid == owner["metadata"]["uid"]):
            self._forget(key)
        if not (owner and is_wanted):
            return None
        try:
            settings = AccessSettings.of(annotations_of(owner))
        except ValueError:
            return None  # The status says so, and running pods keep the limits that they have.
        state = self._states.setdefault(key, _State(owner["metadata"]["uid"]))
        (self._protected.add if settings.secret else self._protected.discard)(key)

        token_delay = await self._read_token(owner, state)
        keys_delay = await self._read_keys(owner, state, settings.secret)
        subject = self._subject(owner, state, settings)
        reader = await self._reader(key, state, subject)
        self._publish(owner, state, reader)
        await self._hand_out_settings(subject)
        return min(token_delay, keys_delay, await self._refresh_keys(subject, state, reader))

    def _forget(self, key: Key) -> None:
        state = self._states.pop(key)
        self._protected.discard(key)
        self._readings.forget(state.uid)
        if state.task:
            state.task.cancel()

    async def _read_token(self, owner: ServingObject, state: _State) -> float:
        """A pod that does not start may be waiting for it. Returns the seconds until the next look."""
        pods = self._pods.lookup(_BY_PARENT, str(key_of(owner)))
        is_waiting = any(not is_ready(pod) and not has_ended(pod) for pod in pods)
        is_settled = state.token.is_owned and not is_waiting and not (state.reader and state.reader.unread)
        interval = self._interval(len(self._states)) * (_TOKEN_TURNS if is_settled else 1)
        if monotonic() >= state.token_read + interval:
            state.token, state.token_read = await ensure_token(self._client, owner, state.token.value), monotonic()
        return state.token_read + interval - monotonic()

    async def _read_keys(self, owner: ServingObject, state: _State, secret: str | None) -> float:
        if not secret:
            state.keys = None
            return math.inf
        before, interval = state.keys, self._interval(len(self._protected))
        # A pod whose keys differ may have heard of a change first.
        is_news = before and state.reader and not state.refreshes and _behind(state.reader, before)
        if not before or before.secret != secret or is_news or monotonic() >= state.keys_read + interval:
            state.keys, state.keys_read = await read_keys(self._client, owner, secret), monotonic()
            if not before or before.fingerprint != state.keys.fingerprint:
                state.refreshes, state.next_refresh = 0, 0
        return state.keys_read + interval - monotonic()

    @staticmethod
    def _interval(secrets: int) -> float:
        return max(_SECRET_SECONDS, secrets / _SECRETS_A_SECOND)

    def _subject(self, owner: ServingObject, state: _State, settings: AccessSettings) -> Subject:
        key = key_of(owner)
        pods = [pod for pod in self._pods.lookup(_BY_PARENT, str(key)) if not has_ended(pod)]
        found = (whole(self._services.get(Key(key.namespace, name))) for name in set(map(deployment_of, pods)))
        services = {
            key_of(service).name: (service, policy)
            for service in found
            if service and is_controlled_by(service, owner) and (policy := LoadPolicy.of(service))
        }
        return Subject(owner, state.token.value, settings.rate, pods, services)

    async def _reader(self, key: Key, state: _State, subject: Subject) -> Reader:
        if state.reader is None:
            scaler = partial(Scaler, Replicas(self._cluster, self._client), self._inquiries, self._cluster.events)
            state.reader = Reader(subject, self._inquiries, scaler, partial(self.controller.enqueue, key))
            try:
                await state.reader.read()
            finally:
                state.task = asyncio.create_task(state.reader.run())
        state.reader.subject = subject
        return state.reader

    def _publish(self, owner: ServingObject, state: _State, reader: Reader) -> None:
        keys, token = state.keys, state.token.value
        digests = (*keys.callers, *component_digests(token, checks_keys=True)) if keys else ()
        reading = Reading(
            secret=keys.secret if keys else None,
            key_fault=keys.fault if keys else None,
            digests=tuple(sorted(each.decode() for each in digests)),
            graphs=keys.graphs if keys else (),
            token_fault=state.token.fault,
            report_digest=digest(activator_key(token)).decode() if token else "",
            unread=reader.unread,
            lacks_room=reader.lacks_room,
            history=reader.history,
        )
        self._readings.publish(owner, reading)

    async def _hand_out_settings(self, subject: Subject) -> None:
        by_prefix = annotations_of(subject.owner).get(LOAD_BALANCING) != LEAST_REQUESTS
        for pod in subject.pods:
            settings = PodSettings(subject.rate, subject.policy_of(pod).concurrency, by_prefix)
            text = msgspec.json.encode(settings).decode()
            if annotations_of(pod).get(POD_SETTINGS, "{}") != text and not is_terminating(pod):
                await self._annotate(pod, POD_SETTINGS, text)

    async def _refresh_keys(self, subject: Subject, state: _State, reader: Reader) -> float:
        """Annotate the pods whose mounted keys are out of date. Returns the seconds until the next try."""
        if not state.keys or not (behind := _behind(reader, state.keys)):
            state.refreshes, state.next_refresh = 0, 0
            return math.inf
        if state.refreshes >= _MOST_REFRESHES:
            return math.inf
        if monotonic() >= state.next_refresh:
            state.next_refresh = monotonic() + doubling(state.refreshes, 2, 30)
            state.refreshes += 1
            for pod in behind:
                await self._annotate(pod, KEYS_CHANGED, timestamp())
        return state.next_refresh - monotonic()

    async def _annotate(self, pod: TrimmedPod, name: str, value: str) -> None:
        with suppress(NotFound):
            self._pods.written(await annotate(self._client, pod, name, value))


def _behind(reader: Reader, keys: Keys) -> list[TrimmedPod]:
    """The pods that last reported other keys, or cannot be read, as with another token."""

    def is_behind(name: str) -> bool:
        return name in reader.unread or reader.fingerprints.get(name, keys.fingerprint) != keys.fingerprint

    pods = reader.subject.pods if keys.fingerprint else ()
    return [pod for pod in pods if annotations_of(pod).get(AUTH_SECRET) == keys.secret and is_behind(key_of(pod).name)]
