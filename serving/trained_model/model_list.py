"""`models.json`: the list of models that the controller writes to a ConfigMap and the agent reads from its mount."""

import hashlib
from collections.abc import Mapping

import msgspec

from serving.text import decode_text

FILE_NAME = "models.json"


class ModelListError(ValueError):
    """The text is not a list of models."""


class ListedModel(msgspec.Struct, frozen=True, rename="camel"):
    """One version of one model. A change to any field makes a new version."""

    storage_uri: str
    framework: str = ""
    memory: str | int = "0"

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def digest(self) -> str:
        """Names the version without giving away a URI, which may hold a signature."""
        return digest_of(self.encode())


class _Entry(msgspec.Struct, rename="camel"):
    model_name: str
    model_spec: ListedModel


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def parse_model_list(content: bytes) -> dict[str, ListedModel]:
    """The models by name. Empty text is an empty list."""
    try:
        text = decode_text(content).strip()
        entries = msgspec.json.decode(text or "[]", type=list[_Entry] | None)
    except (ValueError, RecursionError) as error:
        raise ModelListError(f"{FILE_NAME} is not a JSON list of models: {error}") from error
    return {entry.model_name: entry.model_spec for entry in entries or ()}


def format_model_list(models: Mapping[str, ListedModel]) -> bytes:
    """Compact and sorted, so that the same models always give the same text."""
    return msgspec.json.encode([_Entry(name, models[name]) for name in sorted(models)])


def entry_size(name: str, model: ListedModel) -> int:
    """The bytes that a model adds to the list, with its comma."""
    return len(msgspec.json.encode(_Entry(name, model))) + 1
