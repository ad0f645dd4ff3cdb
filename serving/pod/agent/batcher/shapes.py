"""The shape of an instance: all that a server may look at when it makes one table or tensor of several.

That is the nesting, the lengths, the keys in their order, and the type of each value. One string among numbers, or one
fraction among integers, changes the type of its neighbours.
"""

import hashlib
import re

_STRING = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")', re.DOTALL)
_EXPONENT_AS_POINT = bytes.maketrans(b"eE", b"..")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789,:[", b"000000000---")
# An integer this long may not fit in 64 bits, and its value then decides its type.
_LONG_INTEGER = b"-" + b"0" * 19
# Lists of lists with more numbers than this are a tensor, which has one type. In a row, each column has its own.
_LONGEST_TABLE = 1024


def shape_of(instance: bytes) -> bytes:
    """A digest. `instance` must be valid JSON."""
    pieces = _STRING.split(instance)
    pieces[::2] = map(_without_values, pieces[::2])
    for index in range(1, len(pieces), 2):
        if not pieces[index + 1].startswith(b":"):
            pieces[index] = b'""'
    return hashlib.sha256(b"".join(pieces)).digest()


def _without_values(text: bytes) -> bytes:
    text = text.translate(None, b" \t\r\n")
    if _LONG_INTEGER in b"-" + text.translate(_DIGITS_AS_ZERO):
        return text
    text = text.replace(b"[]", b"[_]").replace(b"true", b"?").replace(b"false", b"?")
    text = text.translate(_EXPONENT_AS_POINT, b"0123456789+-").replace(b"..", b".")
    if text.startswith((b"[[", b":[[")) and b"." in text and text.count(b",") > _LONGEST_TABLE:
        return text.replace(b".", b"") + b"."
    return text
