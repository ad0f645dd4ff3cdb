"""JSON that stays bytes until a path looks inside it, one level at a time. Numbers therefore pass through exactly."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import islice

import msgspec
from msgspec import Raw

from graph.conditions.errors import OverLimit
from graph.conditions.syntax import MAX_LENGTH
from graph.conditions.work import WINDOW, Work

OBJECT, ARRAY, STRING, TRUE, FALSE, NULL = b'{["tfn'
"""A value's `kind` is its first byte. Any other is that of a number."""

CONTAINERS = (OBJECT, ARRAY)

validate = msgspec.json.Decoder(Raw).decode
split_object = msgspec.json.Decoder(dict[str, Raw]).decode
split_array = msgspec.json.Decoder(list[Raw]).decode
decode_string = msgspec.json.Decoder(str).decode

Chunk = bytes | memoryview


class Json:
    """One valid JSON value. Asked for what its kind does not have, it has nothing."""

    __slots__ = ("kind", "work")

    kind: int
    work: Work

    def member(self, name: str) -> "Json | None":
        return None

    def short_string(self, name: str) -> str | None:
        """A member's content, if it is a string and at hand. Otherwise ask `member`."""
        return None

    def members(self) -> Iterable[tuple[str, "Json"]]:
        """A name may come again, and then `member` says which one counts."""
        return ()

    def elements(self, backwards: bool = False) -> Iterable["Json"]:
        return ()

    def candidates(self) -> Iterable["Json"]:
        """The elements, for a search: one that equals an earlier one may be left out."""
        return self.elements()

    def element(self, index: int) -> "Json | None":
        return next(islice(self.elements(), index, None), None)

    def length(self) -> int:
        return sum(1 for _ in self.elements())

    def pieces(self) -> Iterable[str]:
        """The content of a string."""
        return ()

    def text(self) -> str:
        """The content of a string, or so much of it that it is longer than any value in a path."""
        text = ""
        for piece in self.pieces():
            if len(text := text + piece) > MAX_LENGTH:
                break
        return text

    def chunks(self) -> Iterable[Chunk]:
        """The value as JSON."""
        raise NotImplementedError

    def least_size(self) -> int:
        """How many bytes of JSON it is known to be, without writing them."""
        return 0

    def copied_size(self) -> int:
        """How many bytes `detached` copies out of the body."""
        return 0

    def detached(self) -> "Json":
        """The same value, fit to be kept: it holds on to nothing that was decoded around it or from it."""
        return self

    def encode(self, limit: int) -> bytes:
        if self.least_size() <= limit:
            output = BytesIO()  # Unlike a join, it never holds the bytes twice.
            for chunk in self.chunks():
                output.write(chunk)
                if output.tell() > limit:
                    break
            else:
                return output.getvalue()
        raise OverLimit(f"gives a value larger than the limit of {limit} bytes")


class Small(Json):
    """A value that fits in a window, and so can be split in one call."""

    __slots__ = ("_members", "_raw")

    def __init__(self, raw: Raw | bytes, work: Work, members: dict[str, Raw] | None = None) -> None:
        self._raw = raw
        self._members = members
        self.work = work
        self.kind = OBJECT if members else memoryview(raw)[0]

    def member(self, name: str) -> Json | None:
        raw = (self._members or self._split_object()).get(name)
        return None if raw is None else Small(raw, self.work)

    def short_string(self, name: str) -> str | None:
        raw = (self._members or self._split_object()).get(name)
        return decode_string(raw) if raw is not None and memoryview(raw)[0] == STRING else None

    def members(self) -> Iterator[tuple[str, Json]]:
        work = self.work
        for name, raw in (self._members or self._split_object()).items():
            work.spend(1)
            yield name, Small(raw, work)

    def elements(self, backwards: bool = False) -> Iterator[Json]:
        work, elements = self.work, self._split_array()
        for raw in reversed(elements) if backwards else elements:
            work.spend(1)
            yield Small(raw, work)

    def element(self, index: int) -> Json | None:
        elements = self._split_array()
        return Small(elements[index], self.work) if index < len(elements) else None

    def length(self) -> int:
        return len(self._split_array())

    def pieces(self) -> Iterable[str]:
        return (self.text(),)

    def text(self) -> str:
        return decode_string(self._raw)

    def number(self) -> float:
        return float(self._raw)

    def chunks(self) -> Iterable[Chunk]:
        return (memoryview(self._raw),)

    def least_size(self) -> int:
        return len(self._raw)

    def copied_size(self) -> int:
        return len(self._raw)

    def detached(self) -> Json:
        return Small(bytes(self._raw), self.work)

    def encode(self, limit: int) -> bytes:
        return bytes(self._raw) if len(self._raw) <= limit else super().encode(limit)

    def _split_object(self) -> dict[str, Raw]:
        if self.kind != OBJECT:
            return {}
        self.work.spend(len(self._raw) >> 6)
        self._members = split_object(self._raw)
        return self._members

    def _split_array(self) -> list[Raw]:
        if self.kind != ARRAY:
            return []
        self.work.spend(len(self._raw) >> 6)
        return split_array(self._raw)


def windows(chunks: Iterable[Chunk], work: Work) -> Iterator[Chunk]:
    """The same bytes, at most a window at a time."""
    for chunk in chunks:
        view = memoryview(chunk)
        for start in range(0, len(view), WINDOW):
            window = view[start : start + WINDOW]
            work.spend(1 + (len(window) >> 9))
            yield window


def json_kind(data: bytes) -> int | None:
    """The `kind` of a document, or None unless it is valid JSON. One call, of up to a few milliseconds a megabyte."""
    try:
        return memoryview(validate(data))[0]
    except (msgspec.DecodeError, RecursionError):
        return None
