"""Checking an object against a generated JSON Schema, in the API server's two steps and with kinder messages."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

from salver import manifests
from serving.api.problems import MAX_PROBLEMS, Problem, choose_from, nearest
from serving.kube.objects import AnyKind, Manifest

_TYPES = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}
_NOUNS = {
    str: "text",
    int: "a whole number",
    float: "a decimal number",
    bool: "true or false",
    dict: "a mapping",
    list: "a list",
}
_METADATA_FIELDS = ("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences")
_INTEGER_BITS = {"int32": 31, "int64": 63}


class Schema:
    def __init__(self, root: Manifest) -> None:
        self._root = root
        self._definitions: Mapping[str, Manifest] = root.get("definitions", {})

    def decode(self, obj: Manifest) -> tuple[Manifest, list[Problem]]:
        """What a mutating webhook is given: no nulls, no unknown fields, defaults filled in. And the unknown fields."""
        unknown: list[Problem] = []
        return self._decode(obj, self._root, "", None, unknown), unknown

    def check(self, obj: Manifest) -> list[Problem]:
        """What is wrong with the values of a decoded object."""
        return list(islice(self._check(obj, self._root, ""), MAX_PROBLEMS))

    def _resolve(self, schema: Manifest) -> Manifest:
        return self._definitions[schema["$ref"].rpartition("/")[2]] | schema if "$ref" in schema else schema

    def _decode(self, value: Any, schema: Manifest, path: str, parent: Manifest | None, unknown: list[Problem]) -> Any:
        schema = self._resolve(schema)
        if isinstance(value, list) and "items" in schema:
            return [
                self._decode(item, schema["items"], f"{path}[{n}]", parent, unknown) for n, item in enumerate(value)
            ]
        if not isinstance(value, dict) or schema.get("type") != "object":
            return value
        decoded = {name: field["default"] for name, field in schema.get("properties", {}).items() if "default" in field}
        for name, member in value.items():
            field, member_path = _member(schema, name, path)
            if field is None and len(unknown) < MAX_PROBLEMS:
                fix = self._fix_for_unknown(name, schema, parent)
                unknown.append(Problem(member_path, "is not a known field", fix))
            elif field is not None and member is not None:
                decoded[name] = self._decode(member, field, member_path, schema, unknown)
        return decoded

    def _fix_for_unknown(self, name: str, schema: Manifest, parent: Manifest | None) -> str:
        """The field is indented too far, not far enough, or misspelt."""
        if name in _METADATA_FIELDS and (parent is None or parent is self._root):
            return "it belongs under metadata"
        if parent and name in parent.get("properties", ()):
            return "it belongs one level further out"
        for other, field in schema["properties"].items():
            if name in self._resolve(field).get("properties", ()) and other not in ("metadata", "status"):
                return f"it belongs under {other}"
        match = nearest(name, schema["properties"])
        return f"did you mean {match}?" if match else "remove it"

    def _check(self, value: Any, schema: Manifest, path: str) -> Iterator[Problem]:
        schema = self._resolve(schema)
        types = [type_ for option in schema.get("anyOf", [schema]) for type_ in _TYPES.get(option.get("type"), ())]
        if types and type(value) not in types:
            yield _wrong_type(value, types, path)
        elif isinstance(value, dict):
            for name in schema.get("required", ()):
                if name not in value:
                    yield Problem(_member(schema, name, path)[1], "is required", "add it")
            for name, member in value.items():
                field, member_path = _member(schema, name, path)
                yield from self._check(member, field or {}, member_path)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._check(item, schema.get("items", {}), f"{path}[{index}]")
            yield from _check_list(value, schema, path)
        elif isinstance(value, str):
            yield from _check_text(value, schema, path)
        elif type(value) is int:
            yield from _check_integer(value, schema, path)


@cache
def schema_of(kind: AnyKind) -> Schema:
    return Schema(json.loads((manifests.root() / "schemas" / f"{kind.name.lower()}.json").read_bytes()))


def _member(schema: Manifest, name: str, path: str) -> tuple[Manifest | None, str]:
    """The schema and the path of an object's member. The schema is None for an unknown field."""
    others = schema.get("additionalProperties", {})
    if "properties" not in schema:
        return others, f"{path}[{name}]"
    return schema["properties"].get(name, None if others is False else others), f"{path}.{name}".removeprefix(".")


def _wrong_type(value: Any, types: list[type], path: str) -> Problem:
    """Text is never quoted back, since it may be a secret."""
    fix, unquoted = "", r"-?[0-9]+" if int in types else "true|false" if bool in types else None
    if str in types and isinstance(value, int | float):
        fix = "put it in quotes"
    elif unquoted and isinstance(value, str) and re.fullmatch(unquoted, value):
        fix = "remove the quotes"
    elif types == [list] and value is not None:
        fix = "start each item with a dash"
    found = json.dumps(value) if isinstance(value, int | float) else _NOUNS.get(type(value), "empty")
    return Problem(path, f"must be {' or '.join(_NOUNS[type_] for type_ in types)}, but is {found}", fix)


def _check_list(items: list[Any], schema: Manifest, path: str) -> Iterator[Problem]:
    if len(items) < schema.get("minItems", 0):
        yield Problem(path, "is empty", "add an item, or remove the field")
    keys, seen = schema.get("x-kubernetes-list-map-keys", ()), set()
    for index, item in enumerate(items if keys else ()):
        if isinstance(item, dict) and all(key in item for key in keys):
            identity = " and ".join(f"{key} {item[key]}" for key in keys)
            if identity in seen:
                yield Problem(f"{path}[{index}]", f"another item has the {identity}", "remove one")
            seen.add(identity)


def _check_text(text: str, schema: Manifest, path: str) -> Iterator[Problem]:
    if "enum" in schema and text not in schema["enum"]:
        yield Problem(path, f'"{text[:80]}" is not allowed', choose_from(text, schema["enum"]))
    elif len(text) < schema.get("minLength", 0):
        yield Problem(path, "is empty", "give a value")
    elif len(text) > schema.get("maxLength", len(text)):
        yield Problem(path, f"has {len(text)} characters", f"use at most {schema['maxLength']}")
    elif "pattern" in schema and not re.search(re.sub(r"\$$", r"\\Z", schema["pattern"]), text):
        if schema.get("x-kubernetes-int-or-string"):
            yield Problem(path, f'"{text[:80]}" is not a quantity', "write it like 2, 500m or 4Gi")
        else:
            yield Problem(path, f'"{text[:80]}" is not allowed', f"it must match {schema['pattern']}")


def _check_integer(number: int, schema: Manifest, path: str) -> Iterator[Problem]:
    bound = 1 << _INTEGER_BITS.get(schema.get("format", ""), 63)
    if number < (least := schema.get("minimum", -bound)):
        yield Problem(path, f"{number} is too low", f"use {least} or more")
    elif number > (most := schema.get("maximum", bound - 1)):
        yield Problem(path, f"{number} is too high", f"use {most} or less")
