"""A JSON Schema for one kind, which editors and `salver validate` read."""

import json

from salver.schemas.definitions import STRING_MAP, Definitions
from serving.api.base import Resource
from serving.kube.objects import AnyKind, Manifest

_STRING = {"type": "string"}
_METADATA = {
    "type": "object",
    "properties": {
        "name": _STRING,
        "generateName": _STRING,
        "namespace": _STRING,
        "labels": STRING_MAP,
        "annotations": STRING_MAP,
        "finalizers": {"type": "array", "items": _STRING},
        "ownerReferences": {"type": "array", "items": {"type": "object"}},
        "uid": _STRING,
        "resourceVersion": _STRING,
        "generation": {"type": "integer"},
        "creationTimestamp": _STRING,
        "deletionTimestamp": _STRING,
        "deletionGracePeriodSeconds": {"type": "integer"},
        "managedFields": {"type": "array", "items": {"type": "object"}},
        "selfLink": _STRING,
    },
}


def json_schema_text(kind: AnyKind, resource: type[Resource]) -> str:
    definitions = Definitions()
    root = definitions.resource(resource)
    envelope = {
        "apiVersion": {"type": "string", "enum": [kind.api_version]},
        "kind": {"type": "string", "enum": [kind.name]},
        "metadata": _METADATA,
    }
    root |= {"required": [*envelope, *root.get("required", ())], "properties": envelope | root["properties"]}
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": kind.name, **_closed(root)}
    # One definition a line keeps the file small and its diffs readable.
    lines = (f'  "{name}": {json.dumps(_closed(schema))}' for name, schema in sorted(definitions.schemas.items()))
    return json.dumps(head, indent=1).removesuffix("\n}") + ',\n "definitions": {\n' + ",\n".join(lines) + "\n }\n}\n"


def _closed(schema: Manifest) -> Manifest:
    """A CRD refuses unknown fields by itself. JSON Schema must be told to."""
    if "properties" not in schema:
        return schema
    properties = {name: _closed(field) for name, field in schema["properties"].items()}
    return schema | {"properties": properties, "additionalProperties": False}
