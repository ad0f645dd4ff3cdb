"""What applying some files to a live cluster would do."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from graph.api import INFERENCE_GRAPH
from salver.errors import UserError
from salver.files.documents import Document
from salver.kinds import PARENTS
from salver.preview.admission import SUPPORTING_KINDS, admit, is_config_map, known_kind, misnamed_kind
from salver.preview.applying import LAST_APPLIED, as_applied
from salver.preview.changes import Change, ChildChanges, between, compare_versions
from salver.preview.findings import Finding
from salver.preview.offline import as_sent, config_of
from salver.preview.snapshot import LiveView, Snapshot
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME
from serving.api.size import SizeLimit
from serving.api.status import ServingObject
from serving.kube.fetching import run_fetching
from serving.kube.objects import AnyKind, Key, Manifest, Reference, annotations_of, key_of, labels_of
from serving.trained_model.api import TRAINED_MODEL
from serving.view import StaticView


@dataclass
class Effect:
    """On one resource, which is in the files or depends on something that is."""

    kind: AnyKind
    key: Key
    own: Change | None = None
    children: ChildChanges = field(default_factory=ChildChanges)


class Proposal:
    def __init__(self, snapshot: Snapshot, namespace: str) -> None:
        self.findings: list[Finding] = []
        self._snapshot = snapshot
        self._namespace = namespace
        self._cluster_info = snapshot.cluster_info
        self._proposed: dict[Reference, Manifest] = {}
        self._effects: dict[Reference, Effect] = {}

    async def effects_of(self, documents: Sequence[Document]) -> list[Effect]:
        # The ConfigMap goes first, since it decides how the rest is admitted.
        for document in sorted(documents, key=lambda document: not is_config_map(document.object)):
            if kind := known_kind(document.object):
                await self._admit(kind, document)
            elif problem := misnamed_kind(document.object):
                self.findings.append(Finding.of(document, problem))

        proposed = StaticView(self._cluster_info, self._proposed.values())
        size = SizeLimit(max_values=2_000_000, max_mebibytes=64)  # All the changes are held until they are printed.
        for (kind, key), stored in (await self._affected()).items():
            new = cast(ServingObject, self._proposed.get((kind, key)) or stored)
            before, after = LiveView(self._snapshot, key.namespace), LiveView(self._snapshot, key.namespace, proposed)
            children = await run_fetching(partial(compare_versions, stored, before, new, after))
            if excess := size.add(*(side for change in children.changes for side in (change.before, change.after))):
                raise UserError(f"With {kind.name} {key}, the children that change have {excess}. Give fewer files.")
            if children.changes or (kind, key) in self._effects:
                self._effects.setdefault((kind, key), Effect(kind, key)).children = children
        return list(self._effects.values())

    async def _admit(self, kind: AnyKind, document: Document) -> None:
        sent = as_sent(document.object, self._namespace if kind.namespaced else None)
        key = key_of(sent)
        is_ours = kind not in SUPPORTING_KINDS or is_config_map(sent)
        stored = await self._snapshot.get(kind, key) if is_ours else None
        applied = as_applied(stored, sent) if stored else sent
        verdict = admit(kind, applied, self._cluster_info.config, stored, await self._peers(kind, key.namespace))
        self.findings += [Finding.of(document, problem) for problem in verdict.problems]
        if (new := verdict.stored) is None:
            return
        if stored:
            generation = stored["metadata"].get("generation", 0) + (new.get("spec") != stored.get("spec"))
            new = new | {"metadata": new["metadata"] | {"generation": generation}, "status": stored.get("status", {})}
        self._proposed[kind, key] = new
        if is_ours:
            own = between(_user_fields(stored), _user_fields(new)) if stored else Change(None, _user_fields(new))
            self._effects[kind, key] = Effect(kind, key, own)
        if is_config_map(new) and key.namespace == self._cluster_info.manager_namespace:
            self._cluster_info = replace(self._cluster_info, config=config_of(new))

    async def _peers(self, kind: AnyKind, namespace: str) -> list[Manifest]:
        if kind not in (SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME):
            return []
        peers = {key_of(peer): peer for peer in await self._snapshot.list(kind, namespace)}
        peers |= {
            key: obj for (other, key), obj in self._proposed.items() if (other, key.namespace) == (kind, namespace)
        }
        return list(peers.values())

    async def _affected(self) -> dict[Reference, ServingObject | None]:
        """The services and graphs in the files, and the stored ones that may read anything else that is."""
        affected = {(kind, key): await self._snapshot.get(kind, key) for kind, key in self._proposed if kind in PARENTS}
        scopes = set()
        for kind, key in self._proposed:
            is_for_all = not kind.namespaced or is_config_map(self._proposed[kind, key])
            readers = [INFERENCE_GRAPH] if kind == TRAINED_MODEL else [reader for reader in PARENTS if reader != kind]
            if kind != INFERENCE_GRAPH:
                scopes |= {(reader, "" if is_for_all else key.namespace) for reader in readers}
        for kind, namespace in sorted(scopes, key=str):
            stored = await self._snapshot.list(kind, namespace)
            stored = stored or await self._snapshot.list(kind, namespace or self._namespace)
            affected |= {(kind, key_of(parent)): parent for parent in stored if (kind, key_of(parent)) not in affected}
        return affected


def _user_fields(obj: Manifest) -> Manifest:
    """What a user writes of an object."""
    annotations = {key: value for key, value in annotations_of(obj).items() if key != LAST_APPLIED}
    namespace, name = key_of(obj)
    metadata = {"name": name, "namespace": namespace, "labels": labels_of(obj), "annotations": annotations}
    body = {part: value for part, value in obj.items() if part != "status"}
    return body | {"metadata": {part: value for part, value in metadata.items() if value}}
