"""Values longer than a window. Each is a list of places in the body, which are decoded one at a time and let go."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from graph.conditions.values import Chunk, Json, Small, decode_string, split_array, split_object, windows
from graph.conditions.work import STEPS, Work


class Run(NamedTuple):
    """Where some whole elements or members lie, with the commas between them. It fits in a window."""

    start: int
    end: int


class Child(NamedTuple):
    """An element or a member that does not fit in one."""

    name: str
    value: Json


class Large(Json):
    __slots__ = ("_data", "_end", "_start")

    def __init__(self, data: bytes, start: int, end: int, work: Work) -> None:
        self.kind, self.work = data[start], work
        self._data, self._start, self._end = data, start, end

    def least_size(self) -> int:
        return self._end - self._start

    def chunks(self) -> Iterable[Chunk]:
        return windows([memoryview(self._data)[self._start : self._end]], self.work)

    def _read(self, start: int, end: int) -> bytes:
        self.work.spend(STEPS)
        return self._data[start:end]


class LargeString(Large):
    __slots__ = ("_cuts",)

    def __init__(self, data: bytes, cuts: list[int], work: Work) -> None:
        """The first and the last cut are the ends of the content. None parts a character or an escape."""
        super().__init__(data, cuts[0] - 1, cuts[-1] + 1, work)
        self._cuts = cuts

    def pieces(self) -> Iterator[str]:
        return (decode_string(b'"%b"' % self._read(start, end)) for start, end in pairwise(self._cuts))


class LargeContainer(Large):
    __slots__ = ("_parts",)

    def __init__(self, data: bytes, start: int, end: int, parts: list[Run | Child], work: Work) -> None:
        super().__init__(data, start, end, work)
        self._parts = parts


class LargeObject(LargeContainer):
    __slots__ = ()

    def member(self, name: str) -> Json | None:
        quoted = b'"%b"' % name.encode(errors="surrogatepass")
        for part in reversed(self._parts):
            if isinstance(part, Child):
                if part.name == name:
                    return part.value
                continue
            run = self._read(*part)
            # Only an escape could spell the name otherwise, and only a decoder can tell that all names are UTF-8.
            if (quoted in run or b"\\" in run or not run.isascii()) and (raw := split_object(b"{%b}" % run).get(name)):
                return Small(raw, self.work)
        return None

    def members(self) -> Iterator[tuple[str, Json]]:
        for part in self._parts:
            if isinstance(part, Child):
                yield part
            else:
                yield from Small(b"{%b}" % self._read(*part), self.work).members()


class LargeArray(LargeContainer):
    __slots__ = ()

    def elements(self, backwards: bool = False) -> Iterator[Json]:
        for part in reversed(self._parts) if backwards else self._parts:
            if isinstance(part, Child):
                yield part.value
            else:
                yield from self._array(self._read(*part)).elements(backwards)

    def candidates(self) -> Iterator[Json]:
        for part in self._parts:
            if isinstance(part, Child):
                yield part.value
            else:
                run = self._read(*part)
                # Tens of millions of elements fit in a body only if they are short, and then few of them differ.
                yield from self._array(b",".join(dict.fromkeys(run.split(b","))) if _is_flat(run) else run).elements()

    def element(self, index: int) -> Json | None:
        for part in self._parts:
            if index < (count := self._count(part)):
                return part.value if isinstance(part, Child) else self._array(self._read(*part)).element(index)
            index -= count
        return None

    def length(self) -> int:
        return sum(map(self._count, self._parts))

    def _array(self, run: bytes) -> Json:
        return Small(b"[%b]" % run, self.work)

    def _count(self, part: Run | Child) -> int:
        if isinstance(part, Child):
            return 1
        run = self._read(*part)
        return run.count(b",") + 1 if _is_flat(run) else len(split_array(b"[%b]" % run))


def _is_flat(run: bytes) -> bool:
    """Whether every comma in it parts two elements."""
    return not (b'"' in run or b"[" in run or b"{" in run)
