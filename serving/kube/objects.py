"""Kubernetes objects as plain JSON, and the two ways to name them: by kind and by key."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

Manifest = dict[str, Any]
"""An object, or part of one, as the API server sends it. One that came from a cache is never changed."""


class Key(NamedTuple):
    """Which object of a kind. The namespace of a cluster-scoped object is empty."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Kind:
    """One resource of the API, at one version."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def describes(self, obj: Manifest) -> bool:
        return obj.get("kind") == self.name and obj.get("apiVersion") == self.api_version

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


Reference = tuple[Kind, Key]
"""Which object, of any kind."""


def key_of(obj: Manifest) -> Key:
    metadata = obj["metadata"]
    return Key(metadata.get("namespace") or "", metadata["name"])


def labels_of(obj: Manifest) -> Mapping[str, str]:
    return obj.get("metadata", {}).get("labels") or {}


def annotations_of(obj: Manifest) -> Mapping[str, str]:
    return obj.get("metadata", {}).get("annotations") or {}


def controller_of(obj: Manifest) -> Manifest | None:
    """The owner reference of the object's controller, if it has one."""
    return next((owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def is_controlled_by(obj: Manifest, owner: Manifest) -> bool:
    controller = controller_of(obj)
    return controller is not None and controller["uid"] == owner["metadata"].get("uid")


def is_terminating(obj: Manifest) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def condition_of(obj: Manifest, type_: str) -> Manifest | None:
    """The entry of `status.conditions` with that type, if there is one."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition.get("type") == type_), None)


def true_condition(obj: Manifest, type_: str) -> Manifest | None:
    """The same, but only if its status is True."""
    condition = condition_of(obj, type_)
    return condition if condition and condition.get("status") == "True" else None


def is_ready(obj: Manifest) -> bool:
    return true_condition(obj, "Ready") is not None


def format_time(moment: datetime) -> str:
    """As the API server writes a time: in UTC, to the second."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
