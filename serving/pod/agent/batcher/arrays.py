"""Splitting a JSON array without paying for every element of a long one."""

from functools import cache

import msgspec
from msgspec import Raw

MOST_ELEMENTS = 10_000

# An element costs 64 bytes, however short it is.
_SHORT = 256 * 2**10


def elements(array: Raw, most: int) -> list[Raw] | None:
    """Each as the text that it came in, so that no number is rounded. None unless it is an array of at most `most`."""
    try:
        if len(array) <= _SHORT:
            found = msgspec.json.decode(array, type=list[Raw])
        else:
            found = list(filter(len, msgspec.structs.astuple(msgspec.json.decode(array, type=_slots()))))
    except msgspec.DecodeError:
        return None
    return found if len(found) <= most else None


@cache
def _slots() -> type[msgspec.Struct]:
    """The decoder of a struct stops at the first element too many. That of a list does not."""
    fields = [(f"_{index}", Raw, Raw()) for index in range(MOST_ELEMENTS)]
    return msgspec.defstruct("Slots", fields, array_like=True, forbid_unknown_fields=True)
