"""Hiding credentials in text that users or logs will see."""

import json
import os
import re
from collections.abc import Iterator, Mapping

_HIDDEN = "[hidden]"
# A shorter value would blank out pieces of ordinary words.
_SHORTEST_SECRET = 4

_SECRET_NAME = re.compile(r"secret(?!_dir)|password|token(?!_file|izer)|access_key|keytab|tls_key|headers", re.I)
# People leave a slash in a password unescaped. Then what follows the colon is no port.
_USER_INFO = re.compile(r"(?<=://)(?:[^/\s:\[]+:(?!\d*/)\S*|[^/\s]+)@")
# Signed URLs carry their credentials here. HTTP libraries quote them without scheme and host, too.
_QUERY = re.compile(r"\?[^\s'\"=?]+=[^\s'\"]*[^\s'\".,:)]")
# After `token` or `secret`, a bare colon is usually prose: "invalid token: expired".
_NAMED_VALUE = re.compile(
    r"""((?:password|passwd|(?:api|access|account|secret)[_-]?key)["']?\s?[=:] ?|(?:token|secret)(?:=|["']: ?)"""
    r"""|\bBearer (?=\S{12})|Authorization["']?: ["']?Basic )("[^"\n]*"|'[^'\n]*'|[^\s"']+)""",
    re.IGNORECASE,
)


def redact(text: str, environment: Mapping[str, str] = os.environ) -> str:
    """`text` without the credentials that the environment holds or that a URL carries."""
    for secret in sorted(set(_secrets(environment)), key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _HIDDEN)
    return _QUERY.sub(f"?{_HIDDEN}", _USER_INFO.sub(f"{_HIDDEN}@", text))


def redact_log(text: str) -> str:
    """For what another program wrote. Its secrets are not known here, so they are told by the words before them."""
    return _NAMED_VALUE.sub(rf"\1{_HIDDEN}", redact(text, {}))


def _secrets(settings: Mapping[str, object]) -> Iterator[str]:
    for name, value in settings.items():
        if name in ("STORAGE_CONFIG", "STORAGE_OVERRIDE_CONFIG"):
            yield from _secrets(_json_object(value))
        elif _SECRET_NAME.search(name):
            yield str(value).strip()
            yield from (str(header).strip() for header in _json_object(value).values())


def _json_object(text: object) -> Mapping[str, object]:
    try:
        value = json.loads(str(text))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
