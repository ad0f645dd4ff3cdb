"""From a body to the value that paths start at."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw

from graph.conditions.large import Large
from graph.conditions.scan import malformed, scan
from graph.conditions.values import Json, Small, json_kind, split_object, validate
from graph.conditions.work import WINDOW, Work

# An object up to this size is first split in one call. At worst that takes 25 ms and 20 MB, which are freed at once.
_AT_ONCE_BYTES = 2**20
_FEW_MEMBERS = 256


def read_json(data: bytes, work: Work) -> Json:
    """Raises NotJson. An object is checked and split into members in one pass."""
    try:
        if len(data) <= WINDOW:
            return Small(data, work, split_object(data)) if data[:1] == b"{" else Small(validate(data), work)
        if len(data) <= _AT_ONCE_BYTES and data[:1] == b"{" and (value := _split_if_narrow(data, work)):
            return value
    except msgspec.DecodeError as error:
        raise malformed(error, data, 0, len(data)) from None
    return scan(data, work)


def read_kind(data: bytes, work: Work) -> int:
    """As `read_json(...).kind`, but no key is decoded if the body is short enough to be checked in one call."""
    return (len(data) <= _AT_ONCE_BYTES and json_kind(data)) or scan(data, work).kind


def _split_if_narrow(data: bytes, work: Work) -> Json | None:
    members = split_object(data)
    narrow = len(members) <= _FEW_MEMBERS and sum(map(len, members)) <= WINDOW
    return _Envelope(data, members, work) if narrow else None


class _Envelope(Large):
    """The usual request: a few members, of which a long one is scanned only if a path asks for it."""

    __slots__ = ("_members", "_scanned")

    def __init__(self, data: bytes, members: dict[str, Raw], work: Work) -> None:
        super().__init__(data, 0, len(data), work)
        self._members = members
        self._scanned: dict[str, Json] = {}

    def member(self, name: str) -> Json | None:
        return self._value(name) if name in self._members else None

    def members(self) -> Iterator[tuple[str, Json]]:
        for name in self._members:
            self.work.spend(1)
            yield name, self._value(name)

    def _value(self, name: str) -> Json:
        if len(raw := self._members[name]) <= WINDOW:
            return Small(raw, self.work)
        if name not in self._scanned:
            self._scanned[name] = scan(bytes(raw), self.work)
        return self._scanned[name]
