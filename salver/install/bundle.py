"""The objects of an install: the shipped manifests, with what Kustomize's overlays and Helm's values would change."""

import json
import re
from dataclasses import dataclass
from importlib.metadata import version

from salver import manifests
from serving.kube import kinds
from serving.kube.objects import AnyKind, AnyObject, Kind, Manifest, key_of

MANAGER = "kserve-controller-manager"
MANAGER_ACCOUNT = "salver-manager"
PART_OF = {"app.kubernetes.io/part-of": "salver"}
CONFINED = "--namespaces=$(POD_NAMESPACE)"

WEBHOOK_KINDS = (kinds.MUTATING_WEBHOOK_CONFIGURATION, kinds.VALIDATING_WEBHOOK_CONFIGURATION)
RUNTIME_KINDS = ("ClusterServingRuntime", "ClusterStorageContainer")

_CONTROL_PLANE = ("manager-rbac", "activator-rbac", "tenant-roles", "manager", "activator")
_IMAGE = re.compile(r"\bsalver/([a-z-]+):[\w.-]+")
_GATEWAY = re.compile(r'(?<=Gateway": ")kserve(?=/)')


@dataclass(frozen=True)
class Options:
    """The flags of `salver install`."""

    namespace: str = "kserve"
    registry: str = "salver"
    tag: str = version("salver")
    single_namespace: bool = False
    restricted: bool = False
    istio_gateway: bool = False
    update_runtimes: bool = False


def bundle(options: Options) -> list[Manifest]:
    """Every object but the CRDs, in an order in which they can be created."""
    objects = [
        *manifests.load("base/namespace.yaml"),
        manifests.config_map(),
        *manifests.runtimes(),
        *(manifests.load("components/istio-gateway/gateway.yaml") if options.istio_gateway else ()),
        *(obj for name in _CONTROL_PLANE for obj in manifests.load(f"base/{name}.yaml")),
        *manifests.webhooks(),
    ]
    objects = [_relocated(obj, options) for obj in objects]
    for obj in objects:
        obj["metadata"].setdefault("labels", {}).update(PART_OF)
        if obj["kind"] == "Namespace":
            obj["metadata"]["name"] = options.namespace
        if obj["kind"] == "ConfigMap" and options.restricted:
            obj["data"]["salver"] = json.dumps(json.loads(obj["data"]["salver"]) | {"podSecurity": "restricted"})
        if options.single_namespace:
            _confine(obj, options.namespace)
    return objects


def kind_of(obj: Manifest) -> AnyKind:
    """The kind of an object in the bundle. All of them have regular plurals."""
    name = obj["kind"]
    plural = re.sub("(?<![aeiou])ys$", "ies", f"{name.lower()}s")
    return Kind(obj["apiVersion"], name, plural, namespaced="namespace" in obj["metadata"])


def describe(obj: AnyObject) -> str:
    return f"{obj['kind']} {key_of(obj)}"


def _relocated(obj: Manifest, options: Options) -> Manifest:
    """The object in another namespace and with other images. Both also appear inside the ConfigMap's JSON."""

    def edit(field: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        if (field, value) == ("namespace", "kserve"):
            return options.namespace
        value = _IMAGE.sub(lambda image: f"{options.registry}/{image[1]}:{options.tag}", value)
        return _GATEWAY.sub(options.namespace, value)

    edited: Manifest = json.loads(json.dumps(obj), object_pairs_hook=lambda pairs: {k: edit(k, v) for k, v in pairs})
    return edited


def _confine(obj: Manifest, namespace: str) -> None:
    if obj["kind"] == "Deployment":
        obj["spec"]["template"]["spec"]["containers"][0].setdefault("args", []).append(CONFINED)
    elif obj["kind"] == "ClusterRoleBinding" and not obj["metadata"]["name"].endswith("-cluster"):
        obj["kind"] = "RoleBinding"
        obj["metadata"]["namespace"] = namespace
    for webhook in obj.get("webhooks", ()):
        webhook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
