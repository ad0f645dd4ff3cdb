"""What becomes of a service that already has a bare model's name."""

from collections.abc import Iterator, Sequence

from salver.errors import UserError
from salver.files.documents import Document
from salver.from_model.remote import is_uri
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.client import Client
from serving.kube.objects import AnyObject, Key, Manifest
from serving.wording import some_of

# `salver up` adds annotations with this prefix by itself.
_LOCAL = "local.salver.dev/"


async def refuse_to_drop_settings(client: Client, services: Sequence[Document], namespace: str) -> None:
    """An apply removes whatever the last one had and it lacks."""
    for service in services:
        name = service.object["metadata"]["name"]
        stored = await client.get(INFERENCE_SERVICE, Key(namespace, name))
        entries = stored["metadata"].get("managedFields", []) if stored else []
        applied = (entry["fieldsV1"] for entry in entries if entry["manager"] == client.field_manager)
        if dropped := [path for fields in applied for path in _absent(fields, service.object)]:
            raise UserError(
                f"InferenceService {name} exists, and serving the bare model would drop its {some_of(dropped)}. "
                f"Run `salver up` with its manifest, choose another name with --name, or replace it with --name {name}."
            )


async def unchanged_uris(client: Client, services: Sequence[Document], namespace: str) -> list[str]:
    """A note for each that has its URI already. Only a new pod would find out that another model lies there now."""
    notes = []
    for service in services:
        name, uri = service.object["metadata"]["name"], _uri_of(service.object)
        stored = await client.get(INFERENCE_SERVICE, Key(namespace, name))
        if stored and _uri_of(stored) == uri and is_uri(uri.removeprefix("file://")):
            notes.append(
                f"InferenceService {name} has this URI already. If the model there was replaced, run "
                f"`salver kubectl -n {namespace} rollout restart deployment/{name}-predictor`."
            )
    return notes


def _uri_of(service: AnyObject) -> str:
    return str(service["spec"]["predictor"].get("model", {}).get("storageUri", ""))


def _absent(fields: Manifest, obj: Manifest, path: str = "") -> Iterator[str]:
    """The paths in a set of managed fields that lead to nothing in `obj`."""
    for key, inner in fields.items():
        if not key.startswith("f:") or (name := key.removeprefix("f:")).startswith(_LOCAL):
            continue
        if any(each.startswith("f:") for each in inner):
            yield from _absent(inner, obj.get(name, {}), f"{path}{name}.")
        elif name not in obj:
            yield path + name
