"""A live cluster as planning sees it, read piece by piece with no more rights than the user has."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Self, cast

from configmap.decoding import CONFIG_MAP_NAME
from salver import manifests
from salver.preview.offline import config_of
from serving.api.labels import SERVICE_LABEL
from serving.kube.client import Client
from serving.kube.errors import Forbidden
from serving.kube.fetching import Fetched
from serving.kube.kinds import CONFIG_MAP, POD
from serving.kube.objects import AnyKind, Key, Kind, Manifest, Reference, T, key_of
from serving.kube.store import Indexer
from serving.trained_model.api import TRAINED_MODEL
from serving.view import ClusterInfo, StaticView, View


class Snapshot:
    """Each kind is listed once, when a plan first needs it. For what the user may not read, `assumed` stands in."""

    def __init__(self, client: Client, cluster_info: ClusterInfo, assumed: Sequence[Manifest], *, whole: bool) -> None:
        self.cluster_info = cluster_info
        self.unseen: set[str] = set()
        self._client = client
        self._whole = whole
        self._assumed = assumed
        self.objects = Fetched(self._get)
        self._lists = Fetched(self._list)
        self.plurals = Fetched(self._discover)

    @classmethod
    async def take(
        cls, client: Client, manager_namespace: str, assumed: Sequence[Manifest] = (), *, whole: bool = False
    ) -> Self:
        """With `whole`, a kind is listed across all namespaces at once."""
        key, lack = Key(manager_namespace, CONFIG_MAP_NAME), "there is none"
        try:
            found = await client.get(CONFIG_MAP, key)
        except Forbidden:
            found, lack = None, "forbidden"
        given = next((obj for obj in assumed if CONFIG_MAP.describes(obj) and key_of(obj).name == key.name), None)
        config = config_of(found or given or manifests.config_map())
        snapshot = cls(client, ClusterInfo(config, datetime.now(UTC), manager_namespace), assumed, whole=whole)
        if found is None:
            snapshot.unseen.add(f"the ConfigMap {key} ({lack})")
        return snapshot

    async def get(self, kind: Kind[T], key: Key) -> T | None:
        return cast(T | None, await self.objects.load((kind, key)))

    async def list(self, kind: Kind[T], namespace: str) -> Sequence[T]:
        """With no namespace, the objects of them all."""
        listed = await self._lists.load((kind, self._scope(kind, namespace)))
        return [obj for obj in listed.objects if namespace in ("", key_of(obj).namespace)]

    def listed(self, kind: AnyKind, namespace: str) -> StaticView:
        return self._lists[kind, self._scope(kind, namespace)]

    def _scope(self, kind: AnyKind, namespace: str) -> str:
        return namespace if kind.namespaced and not self._whole else ""

    async def _get(self, reference: Reference) -> Manifest | None:
        kind, key = reference
        try:
            return await self._client.get(kind, key)
        except Forbidden:
            self.unseen.add(f"the {kind.name} {key}")
            return next((obj for obj in self._assumed if kind.describes(obj) and key_of(obj) == key), None)

    async def _discover(self, api_version: str) -> set[str]:
        return {kind.plural for kind in await self._client.discover(api_version)}

    async def _list(self, what: tuple[AnyKind, str]) -> StaticView:
        kind, scope = what
        items: Sequence[Manifest] = []
        try:
            if kind.plural in await self.plurals.load(kind.api_version):
                labels = SERVICE_LABEL if kind == POD else None
                items = await self._client.list(kind, scope or None, labels)
        except Forbidden:
            where = f" in {scope or 'all namespaces'}" if kind.namespaced else ""
            self.unseen.add(f"{kind}{where}")
            items = [obj for obj in self._assumed if kind.describes(obj) and scope in ("", key_of(obj).namespace)]
        return StaticView(self.cluster_info, items)


class LiveView(View):
    """One namespace of a snapshot, with `proposed` objects in place of the live ones. Plan through `run_fetching`."""

    def __init__(self, snapshot: Snapshot, namespace: str, proposed: StaticView | None = None) -> None:
        super().__init__(proposed.cluster_info if proposed else snapshot.cluster_info)
        self._snapshot = snapshot
        self._namespace = namespace
        self._proposed = proposed or StaticView(self.cluster_info, ())

    def serves(self, kind: AnyKind) -> bool:
        return kind.plural in self._snapshot.plurals[kind.api_version]

    def lookup(self, kind: Kind[T], index: str, value: str) -> Sequence[T]:
        namespace, _, name = value.rpartition("/")
        if index == "key" and (kind in (CONFIG_MAP, TRAINED_MODEL) or namespace not in ("", self._namespace)):
            live = [cast(T, found)] if (found := self._snapshot.objects[kind, Key(namespace, name)]) else []
        else:
            live = list(self._snapshot.listed(kind, self._namespace).lookup(kind, index, value))
        return [*self._not_proposed(kind, live), *self._proposed.lookup(kind, index, value)]

    def search(self, kind: Kind[T], index: Indexer[T], value: str) -> Sequence[T]:
        live = self._snapshot.listed(kind, self._namespace).search(kind, index, value)
        return [*self._not_proposed(kind, live), *self._proposed.search(kind, index, value)]

    def read(self, references: Sequence[Reference]) -> Sequence[Manifest | None]:
        return [self._proposed.get(*each) or self._snapshot.objects[each] for each in references]

    def _not_proposed(self, kind: Kind[T], live: Sequence[T]) -> list[T]:
        return [obj for obj in live if self._proposed.get(kind, key_of(obj)) is None]
