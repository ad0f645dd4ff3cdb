"""Conditions: reading them, summing them up, and writing them with their transition times."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from serving.kube.objects import AnyObject, StoredCondition, condition_of, format_time

Truth = Literal["True", "False", "Unknown"]


@dataclass(frozen=True, slots=True)
class Condition:
    """A verdict, without the time at which it was reached. One that is not True gives the cause and what to do."""

    type: str
    status: Truth
    reason: str = ""
    message: str = ""
    severity: str = ""

    @classmethod
    def from_json(cls, stored: StoredCondition) -> "Condition":
        status = stored.get("status")
        return cls(
            stored.get("type", ""),
            "True" if status == "True" else "False" if status == "False" else "Unknown",
            stored.get("reason") or "",
            stored.get("message") or "",
            stored.get("severity") or "",
        )

    @classmethod
    def of(cls, obj: AnyObject, type_: str) -> "Condition":
        """An object's condition. One that is absent is Unknown, with no reason."""
        return cls.from_json(stored) if (stored := condition_of(obj, type_)) else cls(type_, "Unknown")

    @property
    def is_true(self) -> bool:
        return self.status == "True"

    def as_type(self, type_: str) -> "Condition":
        return replace(self, type=type_)

    def as_info(self) -> "Condition":
        """The same, with the severity of a condition that Ready does not directly follow."""
        return replace(self, severity="Info")


def worst(conditions: Iterable[Condition]) -> Condition:
    """The first that is False, else the first that is Unknown, else the first."""
    return min(conditions, key=lambda condition: ("False", "Unknown", "True").index(condition.status))


def derive_ready(required: Iterable[Condition], type_: str = "Ready") -> Condition:
    """True if all are. Otherwise the worst speaks for all."""
    cause = worst([Condition(type_, "True"), *required])
    return Condition(type_, cause.status, cause.reason, cause.message)


def stamp_conditions(
    conditions: Iterable[Condition], stored: Iterable[StoredCondition] | None, now: datetime
) -> list[StoredCondition]:
    """The list for `status.conditions`, sorted by type. An unchanged condition keeps its stored transition time."""
    before = {entry.get("type"): entry for entry in stored or ()}
    by_type = {condition.type: condition for condition in conditions}
    return [_stamp(by_type[type_], before.get(type_), now) for type_ in sorted(by_type)]


def _stamp(condition: Condition, stored: StoredCondition | None, now: datetime) -> StoredCondition:
    if stored and stored.get("lastTransitionTime") and Condition.from_json(stored) == condition:
        return stored
    stamped = StoredCondition(type=condition.type, status=condition.status, lastTransitionTime=format_time(now))
    for field in ("reason", "message", "severity"):
        if value := getattr(condition, field):
            stamped[field] = value
    return stamped
