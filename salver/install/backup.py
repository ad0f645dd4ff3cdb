"""KServe's objects as they were before Salver took their names, kept in the cluster for the way back."""

import json
from collections.abc import Iterable

from salver.errors import UserError
from salver.install.bundle import PART_OF, kind_of
from serving.kube.client import Client
from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import Key, Manifest, key_of
from serving.kube.shapes import data_of

BACKUP = "salver-replaced-kserve"

_FORMAT = "1"
_REPLACED_KINDS = ("Deployment", "Service", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "managedFields")


def render_backup(namespace: str, live: Iterable[Manifest]) -> Manifest:
    objects = [
        {field: value for field, value in obj.items() if field != "status"}
        | {"metadata": {field: value for field, value in obj["metadata"].items() if field in _KEPT_METADATA}}
        for obj in live
        if obj["kind"] in _REPLACED_KINDS
    ]
    metadata = {"name": BACKUP, "namespace": namespace, "labels": PART_OF}
    return CONFIG_MAP.manifest(metadata, data={"format": _FORMAT, "objects.json": json.dumps(objects)})


async def read_backup(client: Client, namespace: str) -> list[Manifest] | None:
    """None if Salver did not replace KServe here."""
    backup = await client.get(CONFIG_MAP, Key(namespace, BACKUP))
    if backup is None:
        return None
    data = data_of(backup)
    if data.get("format") != _FORMAT:
        raise UserError(f"ConfigMap {namespace}/{BACKUP} has format {data.get('format')}; use the Salver that wrote it")
    try:
        objects: list[Manifest] = json.loads(data.get("objects.json", ""))
    except ValueError as error:
        raise UserError(f"ConfigMap {namespace}/{BACKUP}: objects.json is damaged: {error}") from error
    return objects


async def restore(client: Client, saved: Manifest) -> None:
    kind, key = kind_of(saved), key_of(saved)
    live = await client.get(kind, key)
    if live is None:
        await client.create(kind, saved)
        return
    # The certificate may have been renewed since.
    bundles = {hook["name"]: hook["clientConfig"].get("caBundle") for hook in live.get("webhooks", ())}
    for webhook in saved.get("webhooks", ()):
        webhook["clientConfig"]["caBundle"] = bundles.get(webhook["name"])
    if "webhooks" in saved:
        saved["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
    await client.replace(kind, saved)
    # Give the fields back to Helm or kubectl too, or their next server-side apply would report conflicts.
    if owners := saved["metadata"].get("managedFields"):
        await client.patch(kind, key, {"metadata": {"managedFields": owners}})
