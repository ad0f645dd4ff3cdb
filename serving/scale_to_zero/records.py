"""The records through which three parties scale a Service to zero. Each is JSON in an annotation, with one writer.

    planner ── SleepPolicy ──▶ Service ──▶ scale-to-zero controller ── Target ──▶ Lease ──▶ activators
    planner ◀── Service ◀── Activation ── scale-to-zero controller ◀── Lease ◀── claims ── activators

The Lease is in the manager's namespace, where no tenant can write, so an activator forwards only where the manager
has told it to. It is also the lock that keeps a scale-down from passing a request. An activator forwards only while
its claim is on the Lease and the Target is awake; the controller marks the Target asleep only by a write that fails
if a claim has been added meanwhile.
"""

import hashlib
from typing import ClassVar, Literal, NamedTuple, Self

import msgspec

from serving.kube.objects import AnyObject, Key, annotations_of
from serving.kube.shapes import Lease

ACTIVATOR_PODS = "app.kubernetes.io/name=salver-activator"
LEASE_LABEL = "salver.dev/activation"

CLAIM_PREFIX = "activators.salver.dev/"
"""Followed by a pod's name. An activator writes its own once it listens on the Target's ports."""
BUSY, IDLE = "busy", "idle"


class Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    annotation: ClassVar[str]
    version: Literal[1] = 1

    @classmethod
    def of(cls, obj: AnyObject | None) -> Self | None:
        """None unless the object has such a record, in a version that this program knows."""
        text = annotations_of(obj).get(cls.annotation) if obj else None
        try:
            return msgspec.json.decode(text, type=cls) if text else None
        except msgspec.DecodeError:
            return None

    def as_annotation(self) -> dict[str, str]:
        return {self.annotation: msgspec.json.encode(self).decode()}


class SleepPolicy(Record, frozen=True):
    """This Service's Deployment may sleep."""

    annotation = "salver.dev/scale-to-zero"
    idle_seconds: float
    wake_seconds: float
    stay_awake: bool = False
    """But not now, because a rollout is under way."""


class Port(NamedTuple):
    service: int
    activator: int
    pod: int


class Target(Record, frozen=True):
    """Where the activators forward the requests that arrive on some of their ports."""

    annotation = "salver.dev/target"
    namespace: str
    name: str
    app: str
    """The `app` label of the pods."""
    ports: tuple[Port, ...]
    idle_seconds: float
    wake_seconds: float
    asleep_at: int | None = None
    """The Deployment's generation when it was sent to sleep. Scaling it to zero makes that one more."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


State = Literal["Awake", "Asleep", "Waking", "NoActivator", "Refused"]


class Activation(Record, frozen=True):
    """How things stand."""

    annotation = "salver.dev/activation"
    state: State
    message: str = ""
    since: int = 0
    """When it began to wake, in seconds since 1970."""
    addresses: tuple[str, ...] = ()
    """Of the activators that take this Service's requests."""
    ports: tuple[Port, ...] = ()

    @property
    def is_asleep_or_waking(self) -> bool:
        return self.state in ("Asleep", "Waking")


def lease_name(service: Key) -> str:
    return f"salver-{service.name}-{hashlib.sha256(str(service).encode()).hexdigest()[:16]}"


def claims_of(lease: Lease) -> dict[str, str]:
    """`BUSY` or `IDLE`, by the name of the activator's pod."""
    annotations = annotations_of(lease).items()
    return {key.removeprefix(CLAIM_PREFIX): claim for key, claim in annotations if key.startswith(CLAIM_PREFIX)}
