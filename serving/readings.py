"""What the manager has learnt of each service or graph that no watch can tell: its keys, and its pods' counts."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from serving.access.reports import Tally
from serving.kube.objects import AnyObject


class Fault(NamedTuple):
    reason: str
    message: str


class Snapshot(NamedTuple):
    at: float
    """Seconds since the epoch."""
    tally: Tally
    """Of all the pods that a Deployment has had since the manager began to read them."""
    unanswered_seconds: float = 0


@dataclass(frozen=True)
class Reading:
    """A change to anything but `history` has the resource planned again."""

    secret: str | None = None
    """The Secret of keys that the next three describe."""
    key_fault: Fault | None = None
    digests: tuple[str, ...] = ()
    """Of all that may wake the service: its callers' keys, and its components'."""
    graphs: tuple[str, ...] = ()
    """Those that have been granted a key."""
    token_fault: Fault | None = None
    report_digest: str = ""
    """Of the key with which the manager asks an activator for its queue."""
    unread: tuple[str, ...] = ()
    """The Ready pods whose counts cannot be read."""
    lacks_room: bool = False
    """A pod has lately refused a model, since those in use fill its memory."""
    history: Mapping[str, Sequence[Snapshot]] = field(default_factory=dict, compare=False)
    """By Deployment, oldest first. It is kept while a component of the service has more than one."""

    def since(self, deployment: str, moment: float) -> Tally:
        """The requests that ended after that moment, as far as they are known."""
        snapshots = self.history.get(deployment, ())
        first = bisect_left(snapshots, moment, key=lambda snapshot: snapshot.at)
        return snapshots[-1].tally - snapshots[first].tally if first < len(snapshots) else Tally()

    def before_canary(self, stable: str, canary: str) -> Tally:
        """The stable revision's requests while the canary was starting, and it still had them all."""
        began = next((each.at for each in self.history.get(canary, ()) if any(each.tally.outcomes)), 0)
        alone = [each.tally for each in self.history.get(stable, ()) if each.at < began]
        return alone[-1] if alone else Tally()

    def unanswered_seconds(self, deployment: str) -> float:
        """How long its requests that have no answer yet have waited, added up."""
        return snapshots[-1].unanswered_seconds if (snapshots := self.history.get(deployment)) else 0


class Readings:
    def __init__(self) -> None:
        self._by_uid: dict[str, Reading] = {}
        self._subscribers: list[Callable[[AnyObject], object]] = []

    def get(self, uid: str) -> Reading | None:
        return self._by_uid.get(uid)

    def subscribe(self, subscriber: Callable[[AnyObject], object]) -> None:
        """It is called with each resource whose reading has changed."""
        self._subscribers.append(subscriber)

    def publish(self, owner: AnyObject, reading: Reading) -> None:
        before, self._by_uid[owner["metadata"]["uid"]] = self.get(owner["metadata"]["uid"]), reading
        for subscriber in self._subscribers if reading != before else ():
            subscriber(owner)

    def forget(self, uid: str) -> None:
        self._by_uid.pop(uid, None)
