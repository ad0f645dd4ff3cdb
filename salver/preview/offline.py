"""A cluster made of files: the objects that it would hold once they were applied to a fresh install."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import cast

from configmap.config import Config, load_config
from salver import manifests
from salver.files.documents import Document
from salver.preview.admission import admit, is_config_map, known_kind, misnamed_kind
from salver.preview.findings import Finding
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.problems import Problem
from serving.api.status import ServingObject
from serving.kube.objects import AnyKind, AnyObject, Manifest, Reference, key_of
from serving.trained_model.api import TRAINED_MODEL
from serving.view import ClusterInfo, StaticView

MANAGER_NAMESPACE = "kserve"

# What only an API server sets. An exported object has these, and applying it does not bring them along.
_SERVER_SET = ("uid", "resourceVersion", "generation", "deletionTimestamp", "managedFields", "ownerReferences")
_ON_THIS_MACHINE = ("./", "../", "~/", "/", "file://")


@dataclass(frozen=True)
class Admitted:
    document: Document
    kind: AnyKind
    object: ServingObject


@dataclass
class OfflineCluster:
    config: Config
    manager_namespace: str
    objects: dict[tuple[str, str], dict[str, Manifest]] = field(default_factory=dict)
    """By kind and namespace, then by name."""
    admitted: list[Admitted] = field(default_factory=list)
    """Those from the files under review, in their order."""
    findings: list[Finding] = field(default_factory=list)
    refused: set[Reference] = field(default_factory=set)

    def store(self, obj: Manifest) -> None:
        self.objects.setdefault((obj["kind"], key_of(obj).namespace), {})[key_of(obj).name] = obj

    def named(self, kind: AnyKind, namespace: str) -> dict[str, Manifest]:
        return self.objects.get((kind.name, namespace), {})

    def parent_of(self, model: AnyObject) -> Manifest | None:
        """Of a TrainedModel."""
        return self.named(INFERENCE_SERVICE, key_of(model).namespace).get(dict(model)["spec"]["inferenceService"])

    def view(self) -> StaticView:
        cluster_info = ClusterInfo(self.config, datetime.now(UTC), self.manager_namespace)
        return StaticView(cluster_info, self.all_objects())

    def all_objects(self) -> list[Manifest]:
        return [obj for named in self.objects.values() for obj in named.values()]


def apply_offline(documents: Sequence[Document], existing: Sequence[Document], namespace: str) -> OfflineCluster:
    """`existing` objects are in the cluster already. Those of a stock kind stand in for all the stock ones of it."""
    config_maps = [document.object for document in (*existing, *documents) if is_config_map(document.object)]
    config_map = config_maps[-1] if config_maps else manifests.config_map()
    cluster = OfflineCluster(config_of(config_map), config_map["metadata"].get("namespace") or MANAGER_NAMESPACE)

    replaced = {document.object["kind"] for document in existing}
    for stock in manifests.runtimes():
        if stock["kind"] not in replaced:
            cluster.store(as_sent(stock, None))
    for document in existing:
        _apply(cluster, document, namespace, reviewed=False)
    first: dict[Reference, int] = {}
    for document in documents:
        if admitted := _apply(cluster, document, namespace, reviewed=True):
            index = first.setdefault((admitted.kind, key_of(admitted.object)), len(cluster.admitted))
            if index < len(cluster.admitted):
                cause = f"replaces the one at {cluster.admitted[index].document.position()}"
                cluster.findings.append(Finding.of(document, Problem("", cause, "rename one", warning=True)))
            cluster.admitted[index : index + 1] = [admitted]
    return cluster


def as_sent(obj: Manifest, namespace: str | None) -> Manifest:
    """The object with the name and the identity that it gets on arrival. `namespace` is None for a cluster's object."""
    metadata = {name: value for name, value in obj["metadata"].items() if name not in (*_SERVER_SET, "namespace")}
    if namespace is not None:
        metadata["namespace"] = obj["metadata"].get("namespace") or namespace
    metadata["name"] = metadata.get("name") or f"{metadata['generateName']}xxxxx"
    uid = f"{obj['kind']}/{metadata.get('namespace', '')}/{metadata['name']}"
    return obj | {"metadata": metadata | {"uid": uid, "generation": 1}}


def config_of(config_map: AnyObject) -> Config:
    """A bad key is reported where it is written, and keeps its stock value so that it is reported only once."""
    data = config_map.get("data")
    texts = {key: text for key, text in data.items() if isinstance(text, str)} if isinstance(data, dict) else {}
    config, errors = load_config(texts)
    return load_config(texts, load_config(manifests.config_map()["data"])[0])[0] if errors else config


def _apply(cluster: OfflineCluster, document: Document, namespace: str, *, reviewed: bool) -> Admitted | None:
    def report(problems: Iterable[Problem]) -> None:
        cluster.findings += [Finding.of(document, problem) for problem in problems if reviewed or not problem.warning]

    if (kind := known_kind(document.object)) is None:
        if problem := misnamed_kind(document.object):
            report([problem])
        elif document.object["kind"] == "Gateway":
            # Whether there is one decides the kind of route. Nothing else of it is read.
            sent = as_sent(document.object, namespace)
            name = {"namespace": key_of(sent).namespace, "name": key_of(sent).name}
            cluster.store({"apiVersion": sent["apiVersion"], "kind": "Gateway", "metadata": name})
        return None

    sent = as_sent(document.object, namespace if kind.namespaced else None)
    if kind == TRAINED_MODEL:
        report(_serve_local_model(sent))
    peers = cluster.named(kind, key_of(sent).namespace)
    verdict = admit(kind, sent, cluster.config, peers=peers.values() if reviewed else ())
    report(verdict.problems)
    if verdict.stored is None:
        cluster.refused.add((kind, key_of(sent)))
        return None
    cluster.store(verdict.stored)
    return Admitted(document, kind, cast(ServingObject, verdict.stored))


def _serve_local_model(model: Manifest) -> Iterable[Problem]:
    """`salver up` serves a TrainedModel's folder over HTTP, so the URI is judged as if that had been done."""
    match model:
        case {"spec": {"model": {"storageUri": str(uri)} as source} as spec} if uri.startswith(_ON_THIS_MACHINE):
            model["spec"] = spec | {"model": source | {"storageUri": "http://localhost/model"}}
            cause = "is a path on this machine, which only `salver up` can serve"
            return [Problem("spec.model.storageUri", cause, "use a bucket or a URL in a cluster", warning=True)]
    return []
