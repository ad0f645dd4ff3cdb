"""The variables that configure a download. A message names a variable and never quotes it, for it may be secret."""

import json
import os
from collections.abc import Mapping

from serving.storage.errors import DownloadError


def is_true(name: str, settings: Mapping[str, str] = os.environ) -> bool:
    return settings.get(name, "").strip().lower() == "true"


def number(name: str, default: int, settings: Mapping[str, str] = os.environ, *, least: int = 1) -> int:
    text = settings.get(name, "").strip() or str(default)
    if not text.isdecimal() or int(text) < least:
        raise DownloadError(f"{name} must be a whole number, {least} or more")
    return int(text)


def named_store(*types: str) -> dict[str, str]:
    """The entry of the Secret `storage-config`, under the service's parameters, if it has one of these types."""
    entry: dict[str, object] = {}
    for name in ("STORAGE_CONFIG", "STORAGE_OVERRIDE_CONFIG"):
        entry |= _json_object(name, os.environ)
    fields = {key: value if isinstance(value, str) else json.dumps(value) for key, value in entry.items()}
    return {key: text for key, text in fields.items() if entry[key] is not None} if entry.get("type") in types else {}


def headers_in(name: str, settings: Mapping[str, str] = os.environ) -> dict[str, str]:
    headers = _json_object(name, settings)
    if not all(isinstance(value, str) and value.strip().isprintable() for value in headers.values()):
        raise DownloadError(f"{name} must hold a JSON object of header names and one-line values")
    return {header: str(value).strip() for header, value in headers.items()}


def _json_object(name: str, settings: Mapping[str, str]) -> dict[str, object]:
    try:
        value = json.loads(settings.get(name, "").strip() or "{}")
    except ValueError:
        value = ""
    if not isinstance(value, dict | None):
        raise DownloadError(f"{name} must hold a JSON object")
    return value or {}
