"""`models.json`: the list of models that the controller writes to a ConfigMap and the agent reads from its mount."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter

import msgspec

from configmap.quantity import quantity_or_none
from serving.render.model_config_name import MOST_PARTS
from serving.text import decode_text

FILE_NAME = "models.json"
SETTINGS_FILE = "settings.json"
PART_FILES = (FILE_NAME, *(f"models-{number}.json" for number in range(1, MOST_PARTS)))
"""A list that loads on demand may go on in further ConfigMaps. Of two entries with one name, the later counts."""


class ModelListError(ValueError):
    """The text is not a list of models."""


class ListedModel(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """One version of one model. A change to any field makes a new version."""

    storage_uri: str
    framework: str = ""
    memory: str | int = "0"
    uid: str | msgspec.UnsetType = msgspec.UNSET
    """On demand, the start of its TrainedModel's. Pods may never see the list without a model that is created anew."""

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def digest(self) -> str:
        """Names the version without giving away a URI, which may hold a signature."""
        return digest_of(self.encode())

    @property
    def declared(self) -> int:
        return bytes_in(self.memory)


class SetAside(msgspec.Struct, frozen=True, rename="camel"):
    cause: str
    memory_limit: int
    """Of the server that it crashed. One with more memory tries it again."""


class Entry(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """KServe's agent reads the first two fields. The rest are what pods have found out, for the pods that follow."""

    model_name: str
    model_spec: ListedModel
    checked: bool = False
    """On demand: it has loaded once, and no pod has failed with it since."""
    previous: ListedModel | None = None
    """On demand: the last version that passed, which serves until this one is checked."""
    min_copies: int = 0
    measured: int = 0
    """The bytes that it took to load, if that was more than it declares."""
    held_back: bool = False
    """A pod had no room for it, so a new pod loads it last."""
    set_aside: SetAside | None = None

    @property
    def fallback(self) -> ListedModel | None:
        """After a failure of a version that had passed, `previous` is that very one."""
        return None if self.previous == self.model_spec else self.previous

    @property
    def size(self) -> int:
        """The bytes that it adds to the list, with its comma."""
        return len(msgspec.json.encode(self)) + 1


class ListSettings(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """`SETTINGS_FILE`, which is there only if the service changes one. The agent has the defaults."""

    load_seconds: float | None = None
    disk_bytes: int | None = None
    server_bytes: int | None = None


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def list_digest(files: Mapping[str, bytes]) -> str:
    """With only a `models.json`, it is the digest of that."""
    return digest_of(b"".join(files.get(name, b"") for name in (*PART_FILES, SETTINGS_FILE)))


def parse_model_list(content: bytes) -> dict[str, Entry]:
    """The models by name. Empty text is an empty list."""
    try:
        text = decode_text(content).strip()
        entries = msgspec.json.decode(text or "[]", type=list[Entry] | None)
    except (ValueError, RecursionError) as error:
        raise ModelListError(f"it is not a JSON list of models: {error}") from error
    return {entry.model_name: entry for entry in entries or ()}


def parse_settings(content: bytes) -> ListSettings:
    try:
        return msgspec.json.decode(decode_text(content).strip() or "{}", type=ListSettings)
    except (ValueError, RecursionError) as error:
        raise ModelListError(f"its {SETTINGS_FILE} is not valid: {error}") from error


def format_model_list(entries: Iterable[Entry]) -> bytes:
    """Compact and sorted, so that the same models always give the same text."""
    return msgspec.json.encode(sorted(entries, key=attrgetter("model_name")))


@lru_cache(maxsize=4096)
def bytes_in(quantity: str | int) -> int:
    """KServe admitted negative amounts, which must not make room for others."""
    return max(math.ceil(quantity_or_none(quantity) or 0), 0)
