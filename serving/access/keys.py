"""Callers' keys. A Secret has an entry for each caller, with a key on each line."""

import binascii
import hashlib
import hmac
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from serving.http.errors import Unauthorized
from serving.http.headers import Headers
from serving.text import decode_text

MOST_KEYS = 5000
"""Their digests must fit in one annotation."""

GRAPH_PREFIX = "graph."
"""Followed by a graph's name, it names the entry that the graph's router is given."""

KEY_NEEDED = "this service needs a key, in one header `Authorization: Bearer KEY`"
"""A graph's router tells a protected service's 401 from a model's own by these words."""

COMPONENT_HEADER = b"salver-component-key"
COMPONENTS = ("transformer", "explainer")

_COMMENT = re.compile(r"(^|\s)#.*")
_CLOCK_SKEW_MINUTES = 2


def keys_in(entry: bytes) -> list[bytes]:
    """Oldest first, without comments. An entry that is not text has none."""
    with suppress(UnicodeError):
        lines = (_COMMENT.sub("", line).strip() for line in decode_text(entry).splitlines())
        return [key.encode() for key in lines if key]
    return []


def digest(key: bytes) -> bytes:
    return binascii.b2a_base64(hashlib.sha256(key).digest()[:18], newline=False)


def callers_by_digest(entries: Mapping[str, bytes]) -> dict[bytes, str]:
    """Of callers who share a key, the first by name has it."""
    return dict(reversed([*islice(_digests(entries), MOST_KEYS)]))


def fingerprint(callers: Mapping[bytes, str]) -> str:
    """Tells whether two programs have the same keys."""
    return hashlib.sha256(repr(sorted(callers.items())).encode()).hexdigest()[:16]


def sign(token: bytes, *parts: bytes) -> bytes:
    """`token` is known to the manager and to the agents of one service, and to no caller."""
    return hmac.digest(token, b"\0".join(parts), "sha256").hex().encode()


def component_key(token: bytes, component: str, now: float, *, checks_keys: bool) -> bytes:
    """A lasting part, for activators, and one that expires: as keys are turned off, a call may pass the agent by."""
    minute = b"%d" % (now // 60)
    return b".".join((_lasting_part(token, component, checks_keys), minute, sign(token, component.encode(), minute)))


def is_current(key: bytes, token: bytes, component: str, now: float) -> bool:
    minute, _, signature = key.partition(b".")[2].partition(b".")
    is_ours = minute.isdigit() and hmac.compare_digest(signature, sign(token, component.encode(), minute))
    return is_ours and abs(int(minute) - now // 60) <= _CLOCK_SKEW_MINUTES


def component_digests(token: bytes, *, checks_keys: bool) -> dict[bytes, str]:
    return {digest(_lasting_part(token, name, checks_keys)): name for name in COMPONENTS if token}


def component_digest(key: bytes) -> bytes:
    return digest(key.partition(b".")[0])


def presented(headers: Headers) -> bytes:
    """The digest of the one key in a request. Raises Unauthorized."""
    key = None
    for name, value in headers:
        if name == COMPONENT_HEADER:
            return component_digest(value)
        if name == b"authorization":
            scheme, _, rest = value.partition(b" ")
            key = rest.strip() if key is None and scheme.lower() == b"bearer" else b""
    if not key:
        raise Unauthorized(KEY_NEEDED)
    return digest(key)


def unknown_key() -> Unauthorized:
    return Unauthorized("the key is not one of this service's; it may have been revoked")


def _lasting_part(token: bytes, component: str, checks_keys: bool) -> bytes:
    return sign(token, component.encode(), b"keys" if checks_keys else b"counts")


def _digests(entries: Mapping[str, bytes]) -> Iterator[tuple[bytes, str]]:
    return ((digest(key), caller) for caller in sorted(entries) for key in keys_in(entries[caller]))
