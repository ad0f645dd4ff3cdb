"""A view over informers that remembers what each plan read, and calls for a new plan when any of that changes."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import cast

from serving.api.base import GROUP, Resource
from serving.context import Context
from serving.kube.cluster import Cluster
from serving.kube.fetching import Fetched, NotFetched
from serving.kube.informer import Informer
from serving.kube.kinds import CONFIG_MAP, POD
from serving.kube.objects import Key, Kind, Manifest, Reference
from serving.plan.registry import CHILD_KINDS, CORE_KINDS
from serving.render.injection.initializer import GLOBAL_CA_BUNDLE
from serving.view import INDEXES, Answer, ClusterInfo, Parsed, Query, View

_Topic = tuple[Informer, str, str]
"""An informer, one of its indexes, and a value in that index."""


def watch_pods(cluster: Cluster, label: str = f"{GROUP}/inferenceservice") -> Informer:
    """The pods that bear a parent's label, without the bulk of their specs."""
    return cluster.watch(POD, labels=label, trim=_trim_pod)


def _trim_pod(pod: Manifest) -> Manifest:
    spec = pod.get("spec") or {}
    kept = {field: spec[field] for field in ("nodeName", "schedulingGates") if field in spec}
    return pod | {"spec": kept | {"volumes": [volume for volume in spec.get("volumes") or () if "configMap" in volume]}}


class Sources:
    """The informers behind one controller's views. Those for its children start at once, and the rest when read."""

    def __init__(self, context: Context, parent: Kind, enqueue: Callable[[Key], None]) -> None:
        self.context = context
        self.parsed: dict[str, Resource] = {}
        self._enqueue = enqueue
        self._informers: dict[Kind | Key, Informer] = {}
        self._indexes: dict[Informer, set[str]] = {}
        self._readers: dict[_Topic, set[Key]] = {}
        self._read: dict[Key, list[_Topic]] = {}
        self._pod_label = f"{GROUP}/{parent.name.lower()}"
        for kind in (*CHILD_KINDS, POD):
            self.informer(kind)

    def informer(self, kind: Kind, key: Key | None = None) -> Informer:
        """A ConfigMap is watched by name, so that a cluster's other ones cost nothing."""
        if kind == CONFIG_MAP and key and key.name == GLOBAL_CA_BUNDLE:
            key = Key("", key.name)  # One watch serves every namespace.
        identity = key if kind == CONFIG_MAP and key else kind
        if (informer := self._informers.get(identity)) is None:
            informer = self._informers[identity] = self._start(kind, key)
        return informer

    def note(self, reader: Key, informer: Informer, index: str, value: str) -> None:
        if index not in self._indexes[informer]:
            self._indexes[informer].add(index)
            if index != "key":
                informer.add_index(index, INDEXES[index])
        readers = self._readers.setdefault(topic := (informer, index, value), set())
        if reader not in readers:
            readers.add(reader)
            self._read.setdefault(reader, []).append(topic)

    def forget(self, reader: Key) -> None:
        for topic in self._read.pop(reader, ()):
            self._readers[topic].discard(reader)
            if not self._readers[topic]:
                del self._readers[topic]

    def _start(self, kind: Kind, key: Key | None) -> Informer:
        cluster = self.context.cluster
        if kind == CONFIG_MAP and key:
            fields, namespace = f"metadata.name={key.name}", key.namespace or None
            informer = cluster.watch(kind, fields=fields, namespace=namespace, optional=True)
        elif kind == POD:
            informer = watch_pods(cluster, self._pod_label)
        elif kind in CHILD_KINDS:
            informer = cluster.children(kind, optional=kind not in CORE_KINDS)
        else:
            informer = cluster.watch(kind, optional=True)
        if informer not in self._indexes:
            self._indexes[informer] = set()
            informer.subscribe(lambda old, new: self._changed(informer, old, new))
            informer.on_availability(self._wake_all)
        return informer

    def _changed(self, informer: Informer, old: Manifest | None, new: Manifest | None) -> None:
        if old:
            self.parsed.pop(old["metadata"]["uid"], None)
        for index in self._indexes[informer]:
            for value in {value for obj in (old, new) if obj for value in INDEXES[index](obj)}:
                for reader in self._readers.get((informer, index, value), ()):
                    self._enqueue(reader)

    def _wake_all(self) -> None:
        for reader in self._read:
            self._enqueue(reader)


class CachedView(View):
    """The view of one pass over one resource. Plan through `run_fetching`."""

    def __init__(self, sources: Sources, reader: Key) -> None:
        context = sources.context
        super().__init__(
            ClusterInfo(
                context.config.current,
                datetime.now(UTC),
                context.namespace,
                context.cluster_domain,
                context.knative_namespace,
                context.knative_autoscaler_namespace,
                context.cluster.server_version.minor or None,
            )
        )
        self._sources = sources
        self._reader = reader
        client = context.cluster.client
        self._answers = Fetched[Query[object], object](lambda query: query.ask(client))
        self._unwatched = Fetched[Reference, Manifest | None](lambda reference: client.get(*reference))
        sources.forget(reader)

    @property
    def read_unwatched(self) -> bool:
        """Whether a plan rests on a Secret or ServiceAccount, whose changes trigger nothing."""
        return bool(self._unwatched)

    def serves(self, kind: Kind) -> bool:
        return self._synced(kind).available

    def lookup(self, kind: Kind, index: str, value: str) -> Sequence[Manifest]:
        if index != "key":
            informer = self._synced(kind)
            self._sources.note(self._reader, informer, index, value)
            return informer.lookup(index, value)
        namespace, _, name = value.rpartition("/")
        informer = self._synced(kind, key := Key(namespace, name))
        self._sources.note(self._reader, informer, index, value)
        return [found] if (found := informer.get(key)) else []

    def ask(self, query: Query[Answer]) -> Answer:
        return cast(Answer, self._answers[query])

    def read(self, references: Sequence[Reference]) -> Sequence[Manifest | None]:
        return self._unwatched.all(references)

    def parse(self, type_: type[Parsed], obj: Manifest) -> Parsed:
        uid = obj["metadata"]["uid"]
        if uid not in self._sources.parsed:
            self._sources.parsed[uid] = type_.parse(obj)
        return cast(Parsed, self._sources.parsed[uid])

    def _synced(self, kind: Kind, key: Key | None = None) -> Informer:
        informer = self._sources.informer(kind, key)
        if not informer.synced:
            raise NotFetched(informer.wait_synced)
        return informer
