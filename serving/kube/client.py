"""The API server's verbs, on plain JSON."""

import builtins
import os
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Literal, Self, cast
from urllib.parse import quote

import msgspec

from serving.kube.credentials import load_credentials
from serving.kube.decoding import decode
from serving.kube.errors import NotFound
from serving.kube.objects import AnyKind, AnyObject, Key, Kind, Manifest, T, key_of
from serving.kube.transport import JSON, Transport

FIELD_MANAGER = "salver"
PAGE_SIZE = "500"
METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
"""As `accept`: answer with the object's metadata, and none of its contents."""

PatchType = Literal["merge", "json", "strategic"]
_PATCH_CONTENT_TYPES: dict[PatchType, str] = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_APPLY_CONTENT_TYPE = "application/apply-patch+yaml"


def path_of(
    kind: AnyKind, namespace: str | None = None, name: str | None = None, subresource: str | None = None
) -> str:
    """A URL path. Names are escaped, since some come from users' annotations."""
    path = _root_of(kind.api_version)
    if namespace and kind.namespaced:
        path += f"/namespaces/{quote(namespace, safe='')}"
    path += f"/{kind.plural}"
    if name is not None:
        path += f"/{quote(name, safe=':')}"
    return f"{path}/{subresource}" if subresource else path


def _root_of(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


def selectors(labels: str | None, fields: str | None) -> dict[str, str]:
    return {name: value for name, value in (("labelSelector", labels), ("fieldSelector", fields)) if value}


class Client:
    """Raises a KubeError for anything but success. Close it, or use it in `async with`."""

    def __init__(self, transport: Transport, field_manager: str = FIELD_MANAGER) -> None:
        self.transport = transport
        self.field_manager = field_manager

    @classmethod
    async def connect(
        cls,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        *,
        field_manager: str = FIELD_MANAGER,
    ) -> Self:
        """Load the credentials; no request is made yet."""
        return cls(Transport(await load_credentials(kubeconfig, context)), field_manager)

    @property
    def server(self) -> str:
        return self.transport.credentials.server

    @property
    def namespace(self) -> str:
        """The namespace of the kubeconfig's context, or the pod's own."""
        return self.transport.credentials.namespace

    async def close(self) -> None:
        await self.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> Manifest:
        """Any call that answers in JSON. For other bodies, such as logs, use `transport`."""
        encoded = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        return decode(await self.transport.send(method, path, params, encoded, headers), dict)

    async def get(self, kind: Kind[T], key: Key) -> T | None:
        """The object, or None if there is no such object or no such kind."""
        if key.name in ("", ".", "..") or "/" in key.name or "%" in key.name:
            return None  # No object has such a name, and the path would lead elsewhere.
        try:
            return cast(T, await self.request("GET", path_of(kind, *key)))
        except NotFound:
            return None

    async def list(
        self, kind: Kind[T], namespace: str | None = None, labels: str | None = None, fields: str | None = None
    ) -> builtins.list[T]:
        """Every match, each with its apiVersion and kind. Raises NotFound if the kind is not served."""
        params = selectors(labels, fields) | {"limit": PAGE_SIZE}
        found: builtins.list[Any] = []
        while True:
            page = await self.request("GET", path_of(kind, namespace), params=params)
            found += ({"apiVersion": kind.api_version, "kind": kind.name, **item} for item in page["items"] or ())
            if not (token := page["metadata"].get("continue")):
                return found
            params["continue"] = token

    async def discover(self, api_version: str) -> builtins.list[AnyKind]:
        """The kinds that are served at that version."""
        try:
            found = await self.request("GET", _root_of(api_version))
        except NotFound:
            return []
        resources = (each for each in found.get("resources") or () if "/" not in each["name"])
        return [Kind(api_version, each["kind"], each["name"], each["namespaced"]) for each in resources]

    async def watch(
        self, kind: AnyKind, namespace: str | None, params: Mapping[str, str]
    ) -> AsyncGenerator[Manifest, None]:
        """The events of one watch, until the API server ends it after `timeoutSeconds`."""
        timeout = int(params["timeoutSeconds"]) + 30
        path, params = path_of(kind, namespace), {**params, "watch": "true"}
        async with self.transport.open("GET", path, params, timeout=timeout) as response:
            unfinished: builtins.list[bytes] = []
            async for chunk in response.content.iter_any():
                *lines, rest = chunk.split(b"\n")
                for line in lines:
                    yield decode(b"".join([*unfinished, line]), dict)
                    unfinished.clear()
                unfinished.append(rest)

    async def create(self, kind: Kind[T], obj: AnyObject, *, dry_run: bool = False) -> T:
        path = path_of(kind, obj.get("metadata", {}).get("namespace"))
        return cast(T, await self._write("POST", path, obj, JSON, **({"dryRun": "All"} if dry_run else {})))

    async def replace(self, kind: Kind[T], obj: AnyObject, *, subresource: str | None = None) -> T:
        """Raises Conflict unless the object's resourceVersion is still the current one."""
        return cast(T, await self._write("PUT", path_of(kind, *key_of(obj), subresource), obj, JSON))

    async def patch(
        self,
        kind: Kind[T],
        key: Key,
        body: Any,
        *,
        type: PatchType = "merge",  # noqa: A002 - as in `kubectl patch --type`
        subresource: str | None = None,
    ) -> T:
        return cast(T, await self._write("PATCH", path_of(kind, *key, subresource), body, _PATCH_CONTENT_TYPES[type]))

    async def apply(self, kind: Kind[T], obj: AnyObject, *, force: bool = True) -> T:
        """Server-side apply. With `force`, it takes over the fields that others have set differently."""
        path = path_of(kind, *key_of(obj))
        return cast(T, await self._write("PATCH", path, obj, _APPLY_CONTENT_TYPE, force="true" if force else "false"))

    async def delete(
        self, kind: AnyKind, key: Key, *, uid: str | None = None, grace_seconds: int | None = None
    ) -> Manifest | None:
        """The API server's answer, or None if the object was already gone. With `uid`, a namesake raises Conflict."""
        options: Manifest = {"propagationPolicy": "Background"}
        if uid:
            options["preconditions"] = {"uid": uid}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        try:
            return await self.request("DELETE", path_of(kind, *key), body=options)
        except NotFound:
            return None

    async def _write(self, method: str, path: str, body: object, content_type: str, **params: str) -> Manifest:
        params["fieldManager"] = self.field_manager
        return await self.request(method, path, params=params, body=body, content_type=content_type)
