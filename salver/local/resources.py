"""The three kinds that answer requests, and finding one by the name that a user typed."""

import contextlib

from graph.api import INFERENCE_GRAPH
from salver.local.errors import LocalError
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.labels import GRAPH_LABEL, SERVICE_LABEL
from serving.kube.client import Client
from serving.kube.errors import Forbidden, NotFound
from serving.kube.objects import Key, Kind, Manifest, key_of
from serving.trained_model.api import TRAINED_MODEL

KINDS = (INFERENCE_SERVICE, TRAINED_MODEL, INFERENCE_GRAPH)

_SHORT_NAMES = {"isvc": INFERENCE_SERVICE, "tm": TRAINED_MODEL, "ig": INFERENCE_GRAPH}


def title_of(resource: Manifest) -> str:
    namespace, name = key_of(resource)
    return f"{resource['kind']} {name}" + (f" in {namespace}" if namespace not in ("", "default") else "")


def host_of(resource: Manifest) -> Key:
    """The resource whose pods and route serve this one: a TrainedModel's parent, or else itself."""
    key = key_of(resource)
    return Key(key.namespace, resource.get("spec", {}).get("inferenceService", key.name))


def pod_label(resource: Manifest) -> tuple[str, str]:
    return GRAPH_LABEL if INFERENCE_GRAPH.describes(resource) else SERVICE_LABEL, host_of(resource).name


async def list_all(client: Client, namespace: str | None = None) -> list[Manifest]:
    return [resource for kind in KINDS for resource in await client.list(kind, namespace)]


async def find(client: Client, namespace: str, reference: str) -> Manifest:
    """`reference` is NAME or, as kubectl writes it, KIND/NAME. It reads nothing outside the namespace."""
    prefix, _, name = reference.rpartition("/")
    found: list[Manifest] = []
    refusal = None
    for kind in [_kind_named(prefix)] if prefix else KINDS:
        try:
            found += filter(None, [await client.get(kind, Key(namespace, name))])
        except Forbidden as error:
            refusal = refusal or error
    if len(found) > 1:
        spelt = " or ".join(f"{resource['kind'].lower()}/{name}" for resource in found)
        raise LocalError(f"{name} is ambiguous; write {spelt}.")
    if found:
        return found[0]
    if refusal:
        raise refusal
    known = ", ".join((await _names_in(client, namespace))[:20]) or "none"
    raise LocalError(f"namespace {namespace} has no service, model or graph named {name}. It has: {known}.")


async def _names_in(client: Client, namespace: str) -> list[str]:
    names: list[str] = []
    for kind in KINDS:
        with contextlib.suppress(Forbidden, NotFound):
            names += (key_of(resource).name for resource in await client.list(kind, namespace))
    return names


def _kind_named(word: str) -> Kind:
    names = _SHORT_NAMES | {name: kind for kind in KINDS for name in (kind.name.lower(), kind.plural)}
    if word.lower() not in names:
        raise LocalError(f"{word} is not a kind that answers requests; use {', '.join(_SHORT_NAMES)}.")
    return names[word.lower()]
