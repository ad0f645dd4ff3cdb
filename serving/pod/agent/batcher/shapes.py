"""The shape of an instance: all that a server may look at when it makes one table or tensor of several.

That is the nesting, the lengths, the keys in their order, and the type of each value. One string among numbers, or one
fraction among integers, changes the type of its neighbours.
"""

import hashlib
import re

_STRING = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")', re.DOTALL)
_EXPONENT_AS_POINT = bytes.maketrans(b"eE", b"..")
# A run of more numbers than this is a tensor, which has one type, and not a row, whose columns each have their own.
_LONGEST_ROW = 1024


def shape_of(instance: bytes) -> bytes:
    """A digest. `instance` must be valid JSON."""
    pieces = _STRING.split(instance)
    pieces[::2] = map(_without_values, pieces[::2])
    for index in range(1, len(pieces), 2):
        if not pieces[index + 1].startswith(b":"):
            pieces[index] = b'""'
    return hashlib.sha256(b"".join(pieces)).digest()


def _without_values(text: bytes) -> bytes:
    text = text.translate(None, b" \t\r\n").replace(b"[]", b"[_]").replace(b"true", b"?").replace(b"false", b"?")
    text = text.translate(_EXPONENT_AS_POINT, b"0123456789+-").replace(b"..", b".")
    if b"." in text and text.count(b",") > _LONGEST_ROW:
        return text.replace(b".", b"") + b"."
    return text
