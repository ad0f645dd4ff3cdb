"""Kubernetes objects as plain JSON: the parts that all of them share, and how to name one by kind and by key."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, Required, TypedDict, TypeVar

Manifest = dict[str, Any]
"""JSON that is being written, or is passed on unread. What Salver reads has a TypedDict: see `shapes`."""
AnyObject = Mapping[str, Any]
"""Either of the two, to read. An object that came from a cache is never changed."""

T = TypeVar("T", bound=AnyObject)


class OwnerReference(TypedDict, total=False):
    apiVersion: Required[str]
    kind: Required[str]
    name: Required[str]
    uid: Required[str]
    controller: bool
    blockOwnerDeletion: bool


class Metadata(TypedDict, total=False):
    name: str
    namespace: str
    uid: str
    resourceVersion: str
    generation: int
    creationTimestamp: str
    deletionTimestamp: str
    deletionGracePeriodSeconds: int
    labels: dict[str, str]
    annotations: dict[str, str]
    finalizers: list[str]
    ownerReferences: list[OwnerReference]
    managedFields: list[Manifest]


class Object(TypedDict):
    apiVersion: str
    kind: str
    metadata: Metadata


class StoredCondition(TypedDict, total=False):
    """One aspect of the resource's state."""

    type: Required[str]
    """Which aspect, such as `Ready`."""
    status: Required[str]
    """`True`, `False` or `Unknown`."""
    reason: str
    """The cause in one word, for programs."""
    message: str
    """The cause and what to do about it, for people."""
    severity: str
    """`Info` on the conditions that only add detail."""
    lastTransitionTime: str
    """When the condition last changed."""


class Key(NamedTuple):
    """Which object of a kind. The namespace of a cluster-scoped object is empty."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Kind(Generic[T]):
    """One resource of the API, at one version. `T` is the type in which clients, caches and views give its objects."""

    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def describes(self, obj: AnyObject) -> bool:
        return obj.get("kind") == self.name and obj.get("apiVersion") == self.api_version

    def manifest(self, metadata: AnyObject, **body: object) -> Manifest:
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **body}

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


AnyKind = Kind[Any]
Reference = tuple[AnyKind, Key]


def metadata_of(obj: AnyObject) -> Metadata:
    metadata: Metadata = obj.get("metadata", {})
    return metadata


def key_of(obj: AnyObject) -> Key:
    metadata = obj["metadata"]
    return Key(metadata.get("namespace") or "", metadata["name"])


def labels_of(obj: AnyObject) -> Mapping[str, str]:
    return metadata_of(obj).get("labels") or {}


def annotations_of(obj: AnyObject) -> Mapping[str, str]:
    return metadata_of(obj).get("annotations") or {}


def secret_entries(secret: AnyObject | None) -> dict[str, bytes]:
    return {name: base64.b64decode(value or "") for name, value in ((secret or {}).get("data") or {}).items()}


def controller_of(obj: AnyObject) -> OwnerReference | None:
    return next((owner for owner in metadata_of(obj).get("ownerReferences") or () if owner.get("controller")), None)


def is_controlled_by(obj: AnyObject, owner: AnyObject) -> bool:
    controller = controller_of(obj)
    return controller is not None and controller["uid"] == metadata_of(owner).get("uid")


def owner_reference(owner: AnyObject) -> OwnerReference:
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata_of(owner)["name"],
        "uid": metadata_of(owner)["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


def is_terminating(obj: AnyObject) -> bool:
    return bool(metadata_of(obj).get("deletionTimestamp"))


def is_observed(obj: AnyObject) -> bool:
    """Whether its status describes its present spec."""
    seen: int = (obj.get("status") or {}).get("observedGeneration", 0)
    return seen >= metadata_of(obj).get("generation", 1)


def condition_of(obj: AnyObject, type_: str) -> StoredCondition | None:
    """The entry of `status.conditions` with that type, if there is one."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition.get("type") == type_), None)


def true_condition(obj: AnyObject, type_: str) -> StoredCondition | None:
    """The same, but only if its status is True."""
    condition = condition_of(obj, type_)
    return condition if condition and condition.get("status") == "True" else None


def is_ready(obj: AnyObject) -> bool:
    return true_condition(obj, "Ready") is not None


def format_time(moment: datetime) -> str:
    """As the API server writes a time: in UTC, to the second."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
