"""From Python types to named schemas, in the part of JSON Schema that a CRD allows."""

import ast
import inspect
from collections.abc import Container
from datetime import datetime
from enum import Enum
from functools import cache
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin, get_type_hints, is_typeddict

from kubernetes.client import models
from pydantic import BaseModel

from salver.schemas.markers import ATOMIC_TYPES, INT_OR_STRING, KEYWORDS, OPTIONAL_FIELDS, QUANTITY, QUANTITY_FIELDS
from serving.api.base import Core, Resource, Schema, Struct
from serving.kube.objects import Manifest

_SCALARS = {str: "string", int: "integer", bool: "boolean", float: "number", datetime: "string"}
STRING_MAP = {"type": "object", "additionalProperties": {"type": "string"}}


class Definitions:
    """Collects a schema for each type that it is asked about, and for the types that those use."""

    def __init__(self) -> None:
        self.schemas: dict[str, Manifest] = {}

    def resource(self, resource: type[Resource]) -> Manifest:
        """The schema of a whole object, less `apiVersion`, `kind` and `metadata`."""
        schema = self._own(resource, skip=Resource.model_fields)
        # Go clients write `status: {}` even for a kind that has nothing to report.
        schema["properties"].setdefault("status", {"type": "object"})
        return schema

    def _of(self, annotation: Any, *markers: Any) -> Manifest:
        if get_origin(annotation) in (Annotated, Required):
            return self._of(*get_args(annotation), *markers)
        schema = None
        keywords: Manifest = {}
        for marker in markers:
            if isinstance(marker, Schema):
                keywords |= marker.keywords
            elif isinstance(marker, Core):
                schema = self._marked_core(marker)
        return (schema or self._unmarked(annotation)) | keywords

    def _unmarked(self, annotation: Any) -> Manifest:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Union, UnionType):
            members = [self._of(member) for member in arguments if member is not NoneType]
            return members[0] if len(members) == 1 else dict(INT_OR_STRING)
        if origin is Literal:
            return {"type": "string", "enum": list(arguments)}
        if origin in (list, tuple):
            return {"type": "array", "items": self._of(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self._of(arguments[1])}
        if annotation in _SCALARS:
            return {"type": _SCALARS[annotation]}
        if issubclass(annotation, Enum):
            return {"type": "string", "enum": [member.value for member in annotation]}
        name = annotation.__name__
        if name not in self.schemas:
            own = self._own if issubclass(annotation, Struct) else self._core
            self.schemas[name] = self._typed_dict(annotation) if is_typeddict(annotation) else own(annotation)
        return {"$ref": f"#/definitions/{name}"}

    def _own(self, struct: type[Struct], skip: Container[str] = ()) -> Manifest:
        properties, required = {}, []
        for name, field in struct.model_fields.items():
            if name in skip:
                continue
            description = field.description or _attribute_docstrings(struct).get(name)
            properties[field.alias] = _described(self._of(field.annotation, *field.metadata), description)
            if field.is_required():
                required.append(field.alias)
        if struct.inlines:
            inlined = self._core(getattr(models, struct.inlines))["properties"]
            properties |= {name: schema for name, schema in inlined.items() if name not in properties}
        return _described(_object(properties, required), struct.__doc__)

    def _typed_dict(self, shape: Any) -> Manifest:
        hints, docstrings = get_type_hints(shape, include_extras=True), _attribute_docstrings(shape)
        properties = {name: _described(self._of(hint), docstrings.get(name)) for name, hint in hints.items()}
        required = [name for name in hints if name in shape.__required_keys__]
        return _described(_object(properties, required), shape.__doc__)

    def _marked_core(self, marker: Core) -> Manifest:
        if marker.type_name == "Quantity":
            return self._quantity()
        model = getattr(models, marker.type_name)
        return self._core(model)["properties"][marker.field] if marker.field else self._of(model)

    def _core(self, model: type[BaseModel]) -> Manifest:
        """A Kubernetes type, without descriptions: they would make the CRDs ten times as large."""
        type_name = model.__name__
        if type_name == "V1ObjectMeta":
            return _object({"labels": dict(STRING_MAP), "annotations": dict(STRING_MAP)}, [])
        properties, required = {}, []
        for attribute, field in model.model_fields.items():
            name = field.serialization_alias or field.alias or attribute
            schema = self._of(field.annotation)
            if name in QUANTITY_FIELDS:
                is_map = "additionalProperties" in schema
                schema = {"type": "object", "additionalProperties": self._quantity()} if is_map else self._quantity()
            properties[name] = schema | KEYWORDS.get(type_name, {}).get(name, {})
            if field.is_required() and (type_name, name) not in OPTIONAL_FIELDS:
                required.append(name)
        atomic = {"x-kubernetes-map-type": "atomic"} if type_name in ATOMIC_TYPES else {}
        return _object(properties, required) | atomic

    def _quantity(self) -> Manifest:
        self.schemas.setdefault("Quantity", dict(QUANTITY))
        return {"$ref": "#/definitions/Quantity"}


def _object(properties: dict[Any, Manifest], required: list[Any]) -> Manifest:
    return {"type": "object", **({"required": required} if required else {}), "properties": properties}


def _described(schema: Manifest, description: str | None) -> Manifest:
    return {"description": " ".join(description.split()), **schema} if description else schema


@cache
def _attribute_docstrings(type_: type) -> dict[str, str]:
    """Pydantic can collect these too, but then every program would parse the source each time it starts."""
    [definition] = ast.parse(inspect.getsource(type_)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings: dict[str, str] = {}
    # By name, since a TypedDict keeps no record of its bases.
    for base in (getattr(inspect.getmodule(type_), ast.unparse(each)) for each in definition.bases):
        if is_typeddict(base) or (isinstance(base, type) and issubclass(base, Struct)):
            docstrings |= _attribute_docstrings(base)
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = text
    return docstrings
