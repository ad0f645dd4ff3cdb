"""Applying users' objects, of any kind that the cluster serves."""

import asyncio
import contextlib
from collections.abc import Sequence

from salver.errors import UserError
from salver.files.documents import Document
from salver.local.resources import KINDS, title_of
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.client import Client, path_of
from serving.kube.errors import AlreadyExists, ApiError
from serving.kube.kinds import CUSTOM_RESOURCE_DEFINITION, NAMESPACE
from serving.kube.objects import AnyKind, Kind, Manifest

_AT_ONCE = 16
_DISCOVERY_ATTEMPTS = 30


async def apply_all(client: Client, documents: Sequence[Document], namespace: str) -> list[Manifest]:
    """What others depend on goes first. If any is refused, raises with every refusal, and its dependents wait."""
    applier = _Applier(client, namespace)
    # Objects are sent at the same time, so of two with one name only the last may be.
    documents = list({_identity(document, namespace): document for document in documents}.values())
    applied: list[Manifest] = []
    for stage in range(4):
        batch = [document for document in documents if _stage(document.object) == stage]
        results = await asyncio.gather(*map(applier.apply, batch))
        refusals = [(each, result) for each, result in zip(batch, results, strict=True) if isinstance(result, str)]
        if refusals:
            raise UserError("\n".join(line for each, why in refusals for line in _explain(each, why, namespace)))
        applied += (result for result in results if isinstance(result, dict))
        applier.expect_new_kinds |= any(CUSTOM_RESOURCE_DEFINITION.describes(each.object) for each in batch)
    return applied


def _identity(document: Document, namespace: str) -> tuple[object, ...]:
    obj, metadata = document.object, document.object["metadata"]
    return obj["apiVersion"], obj["kind"], metadata.get("namespace") or namespace, metadata.get("name") or id(document)


def _explain(document: Document, refusal: str, namespace: str) -> list[str]:
    """The API server decides, but the offline rules know each field's line, and what a misspelt one should be."""
    from salver.preview.offline import apply_offline

    errors = [finding for finding in apply_offline([document], [], namespace).findings if not finding.problem.warning]
    if errors and "admission webhook" not in refusal:
        return [f"{finding.position}: {finding.message}" for finding in errors]
    # A webhook has judged by the cluster's own configuration, which the offline rules do not have.
    agreed = [f"{finding.position}: {finding.message}" for finding in errors if finding.problem.cause in refusal]
    return agreed or [f"{document.position()}: {refusal}"]


def _stage(obj: Manifest) -> int:
    if NAMESPACE.describes(obj) or CUSTOM_RESOURCE_DEFINITION.describes(obj):
        return 0
    if not any(kind.describes(obj) for kind in KINDS):
        return 1
    return 2 if INFERENCE_SERVICE.describes(obj) else 3


class _Applier:
    def __init__(self, client: Client, namespace: str) -> None:
        self.expect_new_kinds = False
        self._client = client
        self._namespace = namespace
        self._kinds: dict[tuple[str, str], AnyKind] = {(kind.api_version, kind.name): kind for kind in KINDS}
        self._namespaces = {"default"}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def apply(self, document: Document) -> Manifest | str:
        """The stored object, or why it was refused."""
        obj = document.object
        async with self._slots:
            try:
                if (kind := await self._kind_of(obj)) is None:
                    return f"the local cluster has no kind {obj['kind']} in {obj['apiVersion']}"
                return await self._write(kind, obj)
            except ApiError as error:
                return f"{title_of(obj)} was refused: {error}"

    async def _write(self, kind: Kind[Manifest], obj: Manifest) -> Manifest:
        # An object saved by `kubectl get` would otherwise insist on being that very version.
        stale = ("resourceVersion", "uid", "managedFields", "creationTimestamp", "generation", "namespace")
        metadata = {name: value for name, value in obj["metadata"].items() if name not in stale}
        if kind.namespaced:
            metadata["namespace"] = obj["metadata"].get("namespace") or self._namespace
            await self._ensure_namespace(metadata["namespace"])
        obj = obj | {"metadata": metadata}
        if not metadata.get("name"):
            params = {"fieldManager": self._client.field_manager, "fieldValidation": "Strict"}
            return await self._client.request("POST", path_of(kind, metadata.get("namespace")), params=params, body=obj)
        return await self._client.apply(kind, obj)

    async def _ensure_namespace(self, name: str) -> None:
        if name not in self._namespaces:
            with contextlib.suppress(AlreadyExists):
                await self._client.create(NAMESPACE, {"metadata": {"name": name}})
            self._namespaces.add(name)

    async def _kind_of(self, obj: Manifest) -> AnyKind | None:
        api_version, _ = identity = obj["apiVersion"], obj["kind"]
        for attempt in range(_DISCOVERY_ATTEMPTS if self.expect_new_kinds else 1):
            if identity in self._kinds:
                break
            await asyncio.sleep(0.2 if attempt else 0)
            with contextlib.suppress(ValueError):
                self._kinds |= {(api_version, kind.name): kind for kind in await self._client.discover(api_version)}
        return self._kinds.get(identity)
