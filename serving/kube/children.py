"""Writing the objects that a resource owns: only when they differ, and without disturbing what others have added."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, cast

import msgspec

from serving.kube.client import Client
from serving.kube.drift import DIGEST_ANNOTATION, satisfies
from serving.kube.errors import AlreadyExists, ApiError, Conflict, Invalid, NotOwned
from serving.kube.handover import hand_over
from serving.kube.informer import IDENTITY, Informer
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import (
    AnyKind,
    AnyObject,
    Key,
    Kind,
    Manifest,
    Metadata,
    Object,
    T,
    annotations_of,
    controller_of,
    is_terminating,
    key_of,
    labels_of,
    owner_reference,
)

log = logging.getLogger(__name__)


_canonical = msgspec.json.Encoder(order="deterministic").encode


class Stub(Object):
    """All that is cached of somebody else's object: enough to see that its name is taken, and by whom."""

    stub: Literal[True]


def whole(cached: T | Stub | None) -> T | None:
    """The way from a cache of children to an object's contents."""
    return None if cached is None or "stub" in cached else cast(T, cached)


@dataclass(frozen=True)
class Ownership:
    """Which objects are the children of our resources."""

    group: str
    """The API group of their controllers."""
    labels: tuple[str, ...] = ()
    """Labels that name a child's parent. They let us adopt one that has no owner reference."""
    is_predecessor: Callable[[str], bool] = lambda _: False
    """Whether a field manager's name is that of the program which looked after the children before us."""

    def trim(self, obj: T) -> T | Stub:
        """Keep a child whole, and any other object as a stub."""
        controller = controller_of(obj)
        if controller and controller["apiVersion"].partition("/")[0] == self.group:
            return obj
        if not labels_of(obj).keys().isdisjoint(self.labels) or DIGEST_ANNOTATION in annotations_of(obj):
            return obj
        kept = (*IDENTITY, "ownerReferences")
        metadata = cast(Metadata, {name: obj["metadata"][name] for name in kept if name in obj["metadata"]})
        return Stub(apiVersion=obj["apiVersion"], kind=obj["kind"], metadata=metadata, stub=True)

    def check_claim(self, live: AnyObject, child: Manifest, owner: AnyObject | None) -> None:
        """Raise NotOwned unless `live` may be made into `child`."""
        controller = controller_of(live)
        if owner is None:
            ours = controller is None
        elif controller:
            # By name, not uid: an owner that was restored from a backup keeps its children.
            ours = (controller["kind"], controller["name"]) == (owner["kind"], owner["metadata"]["name"])
        else:
            found, wanted = labels_of(live), labels_of(child)
            ours = any(label in wanted and found.get(label) == wanted[label] for label in self.labels)
        if not ours:
            raise NotOwned(live, controller)


class ChildWriter:
    """Writes the children that one informer caches."""

    def __init__(self, client: Client, cache: Informer[Any], ownership: Ownership) -> None:
        self._client = client
        self._cache = cache
        self._kind: Kind[Manifest] = cache.kind
        self._ownership = ownership
        self._seen: dict[Key, _Seen] = {}
        cache.subscribe(self._forget_deleted)

    async def apply(self, child: Manifest, owner: AnyObject | None) -> AnyObject:
        desired, key = _stamp(self._kind, child, owner), key_of(child)
        live: Manifest | None = self._cache.get(key)
        if live is None:
            written = await self._create(desired, owner)
        else:
            self._ownership.check_claim(live, desired, owner)
            if is_terminating(live) or self._is_settled(key, live, desired):
                return live
            written = await self._update(desired, owner)
        cached: Manifest = self._cache.written(written)
        if self._cache.get(key):
            self._seen[key] = _Seen.of(cached, desired)
        return cached

    def _is_settled(self, key: Key, live: Manifest, desired: Manifest) -> bool:
        if annotations_of(live).get(DIGEST_ANNOTATION) != annotations_of(desired)[DIGEST_ANNOTATION]:
            return False
        before, now = self._seen.get(key), _Seen.of(live, desired)
        if now == before:
            return True
        # A field that was added inside an item of one of our lists looks just like a default. So when somebody
        # edits the body while we watch, apply once and let the API server, which knows the schema, sort it out.
        if (before and before.body != now.body) or not satisfies(live, desired):
            return False
        self._seen[key] = now
        return True

    async def _create(self, desired: Manifest, owner: AnyObject | None) -> Manifest:
        # A create costs the API server less than an apply, and cannot overwrite an object that the cache has missed.
        try:
            created = await self._client.create(self._kind, desired)
        except AlreadyExists:
            return await self._update(desired, owner)
        log.debug("Created %s %s", self._kind.name, key_of(desired))
        return created

    async def _update(self, desired: Manifest, owner: AnyObject | None) -> Manifest:
        key = key_of(desired)
        live = await self._client.get(self._kind, key)  # The cache holds no managedFields.
        if live is None:
            raise Conflict(409, {"message": f"{self._kind.name} {key} has just been deleted"})
        self._ownership.check_claim(live, desired, owner)
        if entries := hand_over(live, desired, self._client.field_manager, self._ownership.is_predecessor):
            metadata = {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}
            live = await self._client.patch(self._kind, key, {"metadata": metadata})
        try:
            # The uid keeps the apply from creating the object anew, should it be deleted meanwhile.
            updated = await self._client.apply(self._kind, _with_metadata(desired, uid=live["metadata"]["uid"]))
        except ApiError as error:
            # An apply refuses some objects that Kubernetes accepts, such as a container that sets a variable twice.
            # And it cannot remove a field of somebody else's that excludes ours, such as a probe's other handler.
            if not isinstance(error, Invalid) and "failed to create typed patch object" not in error.message:
                raise
            updated = await self._client.patch(self._kind, key, _overwrite(live, desired), type="json")
        log.info("Updated %s %s", self._kind.name, key)
        return updated

    def _forget_deleted(self, old: Manifest | None, new: Manifest | None) -> None:
        if old and not new:
            self._seen.pop(key_of(old), None)


@dataclass(frozen=True, slots=True)
class _Seen:
    """Hashes of a child as it was when last found in order."""

    metadata: int
    body: int

    @classmethod
    def of(cls, live: Manifest, desired: Manifest) -> "_Seen":
        body = {name: value for name, value in live.items() if name not in ("metadata", "status")}
        if "spec" in body and desired.get("spec", {}).get("replicas") is None:
            body["spec"] = body["spec"] | {"replicas": None}  # That is the autoscaler's to change.
        metadata = [live["metadata"].get(name) for name in ("labels", "annotations", "ownerReferences")]
        return cls(hash(_canonical(metadata)), hash(_canonical(body)))


def _with_metadata(obj: Manifest, **values: object) -> Manifest:
    return obj | {"metadata": obj["metadata"] | values}


def _stamp(kind: AnyKind, child: Manifest, owner: AnyObject | None) -> Manifest:
    """The child as it is sent: with its owner and its digest."""
    if owner:
        child = _with_metadata(child, ownerReferences=[owner_reference(owner)])
    if kind == DEPLOYMENT:
        child = _with_account_alias(child)
    # A child may inherit its owner's annotations, and those may have been copied from another child.
    annotations = {name: value for name, value in annotations_of(child).items() if name != DIGEST_ANNOTATION}
    digest = hashlib.blake2b(_canonical(_with_metadata(child, annotations=annotations)), digest_size=12).hexdigest()
    return _with_metadata(child, annotations=annotations | {DIGEST_ANNOTATION: f"v1:{digest}"})


def _with_account_alias(deployment: Manifest) -> Manifest:
    """The API server fills each of these two fields from the other, so an account goes only if we own both."""
    template = deployment["spec"]["template"]
    if not (account := template["spec"].get("serviceAccountName")):
        return deployment
    template = template | {"spec": template["spec"] | {"serviceAccount": account}}
    return deployment | {"spec": deployment["spec"] | {"template": template}}


def _overwrite(live: Manifest, desired: Manifest) -> list[Manifest]:
    """A JSON patch that sets the desired body whole, and keeps the replicas and the metadata that others have set."""
    metadata = live["metadata"] | desired["metadata"]
    metadata["labels"] = {**labels_of(live), **labels_of(desired)}
    metadata["annotations"] = {**annotations_of(live), **annotations_of(desired)}
    parts = desired | {"metadata": metadata}
    unchanged = annotations_of(live).get(DIGEST_ANNOTATION) in (None, annotations_of(desired)[DIGEST_ANNOTATION])
    if unchanged and satisfies(live, desired | {"metadata": {}}):
        parts = {"metadata": metadata}  # Writing the body would drop what others have added, and restart the pods.
    elif "replicas" in live.get("spec", {}) and desired["spec"].get("replicas") is None:
        parts["spec"] = desired["spec"] | {"replicas": live["spec"]["replicas"]}
    return [{"op": "add", "path": f"/{name}", "value": value} for name, value in parts.items()]
