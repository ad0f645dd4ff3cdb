"""The kinds that answer requests, and finding one by the name that a user typed."""

import contextlib

from salver.errors import UserError
from salver.kinds import RESOURCES, parent_kind_of
from serving.api.labels import SERVICE_LABEL
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.errors import Forbidden, NotFound
from serving.kube.objects import AnyKind, AnyObject, Key, Kind, controller_of, key_of, labels_of
from serving.kube.shapes import Pod
from serving.trained_model.api import TRAINED_MODEL

KINDS: list[Kind[ServingObject]] = [kind for kind, each in RESOURCES.items() if "status" in each.type.model_fields]

_SHORT_NAMES = {name: kind for kind in KINDS for name in RESOURCES[kind].type.short_names}


def title_of(resource: AnyObject) -> str:
    metadata = resource["metadata"]
    namespace, name = metadata.get("namespace") or "default", metadata.get("name") or metadata["generateName"]
    return f"{resource['kind']} {name}" + (f" in {namespace}" if namespace != "default" else "")


def host_of(resource: ServingObject) -> Key:
    """The resource whose pods and route serve this one: a TrainedModel's parent, or else itself."""
    key = key_of(resource)
    return Key(key.namespace, resource.get("spec", {}).get("inferenceService", key.name))


def pod_label(resource: ServingObject) -> tuple[str, str]:
    label = SERVICE_LABEL if TRAINED_MODEL.describes(resource) else parent_kind_of(resource).label
    return label, host_of(resource).name


def runs_in(resource: ServingObject, pod: Pod) -> bool:
    return key_of(pod).namespace == key_of(resource).namespace and pod_label(resource) in labels_of(pod).items()


def deployment_of(pod: Pod) -> Key | None:
    """A ReplicaSet has its Deployment's name and a hash."""
    if (owner := controller_of(pod)) and owner["kind"] == "ReplicaSet":
        return Key(key_of(pod).namespace, owner["name"].rpartition("-")[0])
    return None


async def list_all(client: Client, namespace: str | None = None) -> list[ServingObject]:
    return [resource for kind in KINDS for resource in await client.list(kind, namespace)]


async def find(client: Client, namespace: str, reference: str) -> ServingObject:
    """`reference` is NAME or, as kubectl writes it, KIND/NAME. It reads nothing outside the namespace."""
    prefix, _, name = reference.rpartition("/")
    found: list[ServingObject] = []
    refusal = None
    for kind in [_kind_named(prefix)] if prefix else KINDS:
        try:
            found += filter(None, [await client.get(kind, Key(namespace, name))])
        except Forbidden as error:
            refusal = refusal or error
    if len(found) > 1:
        spelt = " or ".join(f"{resource['kind'].lower()}/{name}" for resource in found)
        raise UserError(f"{name} is ambiguous; write {spelt}.")
    if found:
        return found[0]
    if refusal:
        raise refusal
    known = ", ".join((await _names_in(client, namespace))[:20]) or "none"
    raise UserError(f"namespace {namespace} has no service, model or graph named {name}. It has: {known}.")


async def _names_in(client: Client, namespace: str) -> list[str]:
    names: list[str] = []
    for kind in KINDS:
        with contextlib.suppress(Forbidden, NotFound):
            names += (key_of(resource).name for resource in await client.list(kind, namespace))
    return names


def _kind_named(word: str) -> AnyKind:
    names = _SHORT_NAMES | {name: kind for kind in KINDS for name in (kind.name.lower(), kind.plural)}
    if word.lower() not in names:
        raise UserError(f"{word} is not a kind that answers requests; use {', '.join(_SHORT_NAMES)}.")
    return names[word.lower()]
