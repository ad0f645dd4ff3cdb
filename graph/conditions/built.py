"""Values that a path makes. One that is as long as its source is computed anew each time it is read, and never kept."""

from codecs import iterdecode
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from graph.conditions.values import ARRAY, OBJECT, STRING, Chunk, Json, windows
from graph.conditions.work import Work

Elements = Callable[[bool], Iterable[Json]]
"""Gives an array's elements, backwards if asked to."""


class NewArray(Json):
    __slots__ = ("_elements", "_least_size")

    def __init__(self, elements: Elements, work: Work, least_size: int = 0) -> None:
        self.kind, self.work = ARRAY, work
        self._elements, self._least_size = elements, least_size

    def elements(self, backwards: bool = False) -> Iterator[Json]:
        for element in self._elements(backwards):
            self.work.spend(1)
            yield element

    def least_size(self) -> int:
        return self._least_size

    def chunks(self) -> Iterator[Chunk]:
        yield b"["
        for index, element in enumerate(self.elements()):
            if index:
                yield b","
            yield from element.chunks()
        yield b"]"


def array_of(items: Sequence[Json], work: Work) -> Json:
    def elements(backwards: bool) -> Iterator[Json]:
        return (item.detached() for item in (reversed(items) if backwards else items))

    return NewArray(elements, work, sum(item.least_size() + 1 for item in items))


class NewObject(Json):
    __slots__ = ("_least_size", "_members")

    def __init__(self, members: dict[str, Json], work: Work) -> None:
        self.kind, self.work = OBJECT, work
        self._members = members
        self._least_size = sum(member.least_size() + 1 for member in members.values())

    def member(self, name: str) -> Json | None:
        member = self._members.get(name)
        return member and member.detached()

    def members(self) -> Iterator[tuple[str, Json]]:
        for name, member in self._members.items():
            self.work.spend(1)
            yield name, member.detached()

    def least_size(self) -> int:
        return self._least_size

    def chunks(self) -> Iterator[Chunk]:
        yield b"{"
        for index, (name, member) in enumerate(self._members.items()):
            self.work.spend(1)
            yield b"%b%b:" % (b"," if index else b"", msgspec.json.encode(name))
            yield from member.chunks()
        yield b"}"


class Quoted(Json):
    """A value's JSON, as a string."""

    __slots__ = ("_value",)

    def __init__(self, value: Json) -> None:
        self.kind, self.work = STRING, value.work
        self._value = value

    def pieces(self) -> Iterator[str]:
        return iterdecode(map(bytes, windows(self._value.chunks(), self.work)), "utf-8")

    def least_size(self) -> int:
        return self._value.least_size()

    def chunks(self) -> Iterator[Chunk]:
        yield b'"'
        for piece in self.pieces():
            yield msgspec.json.encode(piece)[1:-1]
        yield b'"'
