"""A live cluster as planning sees it, read piece by piece with no more rights than the user has."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

from configmap.decoding import CONFIG_MAP_NAME
from salver import manifests
from salver.preview.offline import MANAGER_NAMESPACE, config_of
from serving.api.labels import SERVICE_LABEL
from serving.api.storage_container import CLUSTER_STORAGE_CONTAINER
from serving.kube.client import Client
from serving.kube.errors import Forbidden, NotFound
from serving.kube.kinds import CONFIG_MAP, POD
from serving.kube.objects import Key, Kind, Manifest, key_of
from serving.render.injection.inputs import Inputs, NotFetched
from serving.view import Answer, ClusterInfo, Query, StaticView, View

T = TypeVar("T")


class Snapshot:
    """Each kind is listed once, when a plan first needs it. For what the user may not read, `assumed` stands in."""

    def __init__(self, client: Client, cluster_info: ClusterInfo, assumed: Iterable[Manifest], *, whole: bool) -> None:
        self.cluster_info = cluster_info
        self.unseen: set[str] = set()
        self._client = client
        self._whole = whole
        self._assumed = tuple(assumed)
        self._items: dict[tuple[Kind, str], Sequence[Manifest]] = {}
        self._lists: dict[tuple[Kind, str], StaticView] = {}
        self._objects: dict[tuple[Kind, Key], Manifest | None] = {}
        self._served: dict[str, set[str]] = {}

    @classmethod
    async def take(
        cls,
        client: Client,
        manager_namespace: str = MANAGER_NAMESPACE,
        assumed: Iterable[Manifest] | None = None,
        *,
        whole: bool = False,
    ) -> "Snapshot":
        """With `whole`, a kind is listed across all namespaces at once. `assumed` defaults to the stock runtimes."""
        assumed = manifests.runtimes() if assumed is None else list(assumed)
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

    async def get(self, kind: Kind, key: Key) -> Manifest | None:
        if (kind, key) not in self._objects:
            try:
                self._objects[kind, key] = await self._client.get(kind, key)
            except Forbidden:
                self.unseen.add(f"the {kind.name} {key}")
                self._objects[kind, key] = next(
                    (obj for obj in self._assumed if kind.describes(obj) and key_of(obj) == key), None
                )
        return self._objects[kind, key]

    async def list(self, kind: Kind, namespace: str) -> Sequence[Manifest]:
        """With no namespace, the objects of them all."""
        await self.run(lambda: self.listed(kind, namespace))
        return [
            obj for obj in self._items[kind, self._scope(kind, namespace)] if namespace in ("", key_of(obj).namespace)
        ]

    async def run(self, planner: Callable[[], T], namespace: str = "") -> T:
        """Calls a pure function of this snapshot's views until all that it reads is there."""
        while True:
            try:
                return planner()
            except _NotRead as missing:
                await missing.read()
            except NotFetched as wanted:
                for name in wanted.names:
                    await self.get(wanted.kind, Key(namespace, name))

    def listed(self, kind: Kind, namespace: str) -> StaticView:
        scope = self._scope(kind, namespace)
        if (kind, scope) not in self._lists:
            raise _NotRead(lambda: self._list(kind, scope))
        return self._lists[kind, scope]

    def fetched(self, kind: Kind, key: Key) -> Manifest | None:
        if (kind, key) not in self._objects:
            raise _NotRead(lambda: self.get(kind, key))
        return self._objects[kind, key]

    def fetched_in(self, namespace: str) -> dict[tuple[Kind, str], Manifest | None]:
        return {(kind, key.name): obj for (kind, key), obj in self._objects.items() if key.namespace == namespace}

    def serves(self, kind: Kind) -> bool:
        if kind.api_version not in self._served:
            raise _NotRead(lambda: self._discover(kind))
        return kind.plural in self._served[kind.api_version]

    def _scope(self, kind: Kind, namespace: str) -> str:
        return namespace if kind.namespaced and not self._whole else ""

    async def _discover(self, kind: Kind) -> None:
        try:
            found = await self._client.request("GET", f"/{'apis' if kind.group else 'api'}/{kind.api_version}")
        except NotFound:
            found = {}
        self._served[kind.api_version] = {resource["name"] for resource in found.get("resources") or ()}

    async def _list(self, kind: Kind, scope: str) -> None:
        items: Sequence[Manifest] = []
        try:
            if await self.run(lambda: self.serves(kind)):
                labels = SERVICE_LABEL if kind == POD else None
                items = await self._client.list(kind, scope or None, labels)
        except Forbidden:
            self.unseen.add(
                f"{kind} in {scope}" if scope else f"{kind} in all namespaces" if kind.namespaced else str(kind)
            )
            items = [obj for obj in self._assumed if kind.describes(obj) and scope in ("", key_of(obj).namespace)]
        self._items[kind, scope], self._lists[kind, scope] = items, StaticView(self.cluster_info, items)


class _NotRead(Exception):
    def __init__(self, read: Callable[[], Awaitable[object]]) -> None:
        self.read = read


class LiveView(View):
    """One namespace of a snapshot. Objects in `proposed` take the place of the live ones. Plan through `run`."""

    def __init__(self, snapshot: Snapshot, namespace: str, proposed: StaticView | None = None) -> None:
        super().__init__(proposed.cluster_info if proposed else snapshot.cluster_info)
        self._snapshot = snapshot
        self._namespace = namespace
        self._proposed = proposed or StaticView(self.cluster_info, ())

    async def run(self, planner: Callable[[], T]) -> T:
        return await self._snapshot.run(planner, self._namespace)

    def serves(self, kind: Kind) -> bool:
        return self._snapshot.serves(kind)

    def lookup(self, kind: Kind, index: str, value: str) -> Sequence[Manifest]:
        namespace, _, name = value.rpartition("/")
        if index == "key" and (kind == CONFIG_MAP or namespace not in ("", self._namespace)):
            live = [found] if (found := self._snapshot.fetched(kind, Key(namespace, name))) else []
        else:
            live = list(self._snapshot.listed(kind, self._namespace).lookup(kind, index, value))
        kept = [obj for obj in live if self._proposed.get(kind, key_of(obj)) is None]
        return [*kept, *self._proposed.lookup(kind, index, value)]

    def ask(self, query: Query[Answer]) -> None:
        return None

    def injection_inputs(self, owner: Manifest) -> Inputs:
        objects = self._snapshot.fetched_in(self._namespace) | dict(self._proposed.injection_inputs(owner).objects)
        containers, home = self.in_namespace(CLUSTER_STORAGE_CONTAINER), self.cluster_info.manager_namespace
        return Inputs(self.config, self._namespace, home, containers, owner, objects, complete=False)
