"""What the protocols have in common: JSON as people write it, the limit on values, and ids."""

import json
import os
from itertools import count
from typing import Any
from uuid import uuid4

import msgspec

from serving.http.errors import HttpError
from serving.pod.server.tables.forms import BadInput
from serving.text import decode_text

BYTES_PER_VALUE = 16
"""A request may have one value for this many bytes of the limit on bodies. Parsing each holds the GIL."""


def parse_json(body: bytes, limit: int) -> Any:
    check_size(body, limit)
    try:
        try:
            return msgspec.json.decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError):
            # It may have a byte order mark, be UTF-16, or spell NaN as Python does.
            return json.loads(decode_text(body))
    except ValueError as error:
        raise BadInput(f"Unrecognized request format: {error}") from None
    except RecursionError:
        raise BadInput("Unrecognized request format: it nests too deeply") from None


def check_size(body: bytes, limit: int) -> None:
    most = limit // BYTES_PER_VALUE
    if len(body) > most and sum(map(body.count, (b",", b"[", b"{"))) > most:
        raise too_many_values(limit)


def too_many_values(limit: int) -> HttpError:
    return HttpError(413, f"the request has more than the limit of {limit // BYTES_PER_VALUE} values")


def _plain(value: Any) -> Any:
    """For what a model's own code may return."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


encode_json = msgspec.json.Encoder(enc_hook=_plain).encode


class _Ids:
    """UUIDs that share a random start, at a tenth of the cost of a new one."""

    def __init__(self) -> None:
        self._restart()
        os.register_at_fork(after_in_child=self._restart)

    def _restart(self) -> None:
        self._start, self._numbers = str(uuid4())[:24], count(16**11)

    def new(self) -> str:
        return self._start + hex(next(self._numbers))[2:]


new_id = _Ids().new
