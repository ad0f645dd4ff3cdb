"""Checks a long document a window at a time, and notes where it can be cut.

msgspec cannot stop part of the way, and splits a container all at once. So it is given runs of whole children, put
between brackets. If that is valid and a comma or the closing bracket comes next, the cut was a true one: msgspec has
the last word, and the search for a cut only has to be right for valid JSON.
"""

import re
from functools import cache

import msgspec

from graph.conditions.errors import NotJson, OverLimit
from graph.conditions.large import Child, LargeArray, LargeObject, LargeString, Run
from graph.conditions.values import Json, Small, decode_string, validate
from graph.conditions.work import MAX_DEPTH, STEPS, WINDOW, Work, too_deep

_SPACE = re.compile(rb"[ \t\r\n]*")
_WORD = re.compile(rb'[^ \t\r\n,\]}"]*')
_OPENING = re.compile(rb'[\[ \t\r\n]*(?:\{[ \t\r\n]*"[^"]*"|["{])?')
_CHARACTERS = re.compile(rb'(?>(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*)', re.DOTALL)
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")

_TRUNCATED = "it ends too soon"
_MATCHED_DEPTH = 24
_CHILD_BYTES = 500


def scan(data: bytes, work: Work) -> Json:
    scanner = _Scanner(data, work)
    value, end = scanner.value(scanner.skip_space(0), 1)
    if (end := scanner.skip_space(end)) < len(data):
        raise NotJson(data, end, "trailing characters")
    return value


def malformed(error: msgspec.DecodeError, data: bytes, start: int, end: int) -> NotJson:
    """For an error in what was decoded in place of `data[start:end]`."""
    if found := _MALFORMED.fullmatch(str(error)):
        # msgspec has already taken the first of the trailing characters.
        offset = start + int(found[2]) - (found[1] == "trailing characters")
        return NotJson(data, min(offset, len(data)), found[1])
    if "UTF-8" in str(error):
        raise msgspec.DecodeError(*error.args)  # It has no position, which the evaluator finds.
    return NotJson(data, end, _TRUNCATED if end == len(data) else "invalid character")


class _Scanner:
    def __init__(self, data: bytes, work: Work) -> None:
        self._data, self._work = data, work

    def skip_space(self, at: int) -> int:
        while (end := self._match(_SPACE, at)) == at + WINDOW:
            self._work.spend(STEPS)
            at = end
        return end

    def value(self, start: int, depth: int) -> tuple[Json, int]:
        """The value that starts there, and where it ends."""
        first = self._data[start : start + 1]
        if first == b'"':
            cuts = self._string(start)
            return LargeString(self._data, cuts, self._work), cuts[-1] + 1
        if first in (b"[", b"{"):
            if depth > MAX_DEPTH:
                raise too_deep()
            parts, end = self._children(start, depth)
            return (LargeArray if first == b"[" else LargeObject)(self._data, start, end, parts, self._work), end
        end = self._match(_WORD, start)
        if end == start:
            raise self._unexpected(start, "invalid character")
        self._check(b"%b", start, end)
        if end - start == WINDOW:
            raise OverLimit(f"has a number longer than the limit of {WINDOW >> 10} KiB")
        return Small(self._data[start:end], self._work), end

    def _children(self, start: int, depth: int) -> tuple[list[Run | Child], int]:
        data = self._data
        frame = b"[%b]" if data.startswith(b"[", start) else b"{%b}"
        closer, comma = frame[-1:], start
        parts: list[Run | Child] = []
        if data.startswith(closer, at := self.skip_space(start + 1)):
            return parts, at + 1
        while True:
            self._work.spend(STEPS)
            at = self.skip_space(comma + 1)
            if end := self._guessed_run(frame, comma + 1, at) or self._matched_run(frame, at):
                _add_run(parts, at, end)
            else:
                name, value_at = self._name(at) if closer == b"}" else ("", at)
                value, end = self.value(value_at, depth + 1)
                if end - at <= WINDOW:
                    _add_run(parts, at, end)
                else:
                    self._work.hold(_CHILD_BYTES + name.__sizeof__() + value.copied_size())
                    parts.append(Child(name, value))
            comma = self.skip_space(end)
            if data.startswith(closer, comma):
                return parts, comma + 1
            if not data.startswith(b",", comma):
                raise self._unexpected(comma, f"expected ',' or '{closer.decode()}'")

    def _guessed_run(self, frame: bytes, after_comma: int, at: int) -> int | None:
        """Siblings tend to open alike, so try the last comma that is followed by what follows this one."""
        data, stop = self._data, at + WINDOW
        if data[at : at + 1] not in b'[{"':
            end = data.find(b"]", at, stop)
            end = data.rfind(b",", at, stop) if end < 0 else end
        else:
            start = max(after_comma, at - 64)
            end = data.rfind(b"," + data[start : self._match(_OPENING, at, 64)], at, stop)
        if end <= at:
            return None
        try:
            validate(frame % data[at:end])
        except msgspec.DecodeError:
            return None
        return end

    def _matched_run(self, frame: bytes, at: int) -> int | None:
        """Count brackets and quotes instead, which is several times slower."""
        data = self._data
        ends = b"]" if data.startswith(b"[", at) else b",]}"
        if all(data.find(end, at, at + WINDOW) < 0 for end in ends):
            return None
        end = self._match(_whole_children(), at)
        if end == at:
            return None
        end -= data.startswith(b",", end - 1)
        self._check(frame, at, end)
        return end

    def _name(self, start: int) -> tuple[str, int]:
        """A member's name, and where its value starts."""
        if not self._data.startswith(b'"', start):
            raise self._unexpected(start, "object keys must be strings")
        end = self._string(start)[-1] + 1
        if end - start > WINDOW:
            raise OverLimit(f"has a key longer than the limit of {WINDOW >> 10} KiB")
        if not self._data.startswith(b":", colon := self.skip_space(end)):
            raise self._unexpected(colon, "expected ':'")
        return decode_string(self._data[start:end]), self.skip_space(colon + 1)

    def _string(self, start: int) -> list[int]:
        data, cuts = self._data, [start + 1]
        while not data.startswith(b'"', at := cuts[-1]):
            self._work.spend(STEPS)
            stop = min(at + WINDOW, len(data))
            end = stop if (quote := data.find(b'"', at, stop)) < 0 else quote
            if data.find(b"\\", at, end) >= 0:
                end = self._match(_CHARACTERS, at)
            if end == at:
                raise self._unexpected(at, "invalid escape")
            if end == at + WINDOW < len(data):
                # Back to the first byte of a UTF-8 character.
                end = next((cut for cut in range(end, end - 4, -1) if data[cut] >= 0xC0 or data[cut] < 0x80), end)
            self._check(b'"%b"', at, end)
            cuts.append(end)
        return cuts

    def _match(self, pattern: re.Pattern[bytes], at: int, most: int = WINDOW) -> int:
        found = pattern.match(self._data, at, at + most)
        return found.end() if found else at

    def _check(self, frame: bytes, start: int, end: int) -> None:
        try:
            validate(frame % self._data[start:end])
        except msgspec.DecodeError as error:
            raise malformed(error, self._data, start - frame.index(b"%"), end) from None

    def _unexpected(self, at: int, problem: str) -> NotJson:
        return NotJson(self._data, at, problem if at < len(self._data) else _TRUNCATED)


def _add_run(parts: list[Run | Child], start: int, end: int) -> None:
    """Short neighbours are joined, so that no document has many more parts than windows."""
    if parts and isinstance(last := parts[-1], Run) and end - last.start <= WINDOW:
        parts[-1] = Run(last.start, end)
    else:
        parts.append(Run(start, end))


@cache
def _whole_children() -> re.Pattern[bytes]:
    """A child that is nested deeper than this can follow is scanned like a long one."""
    whole = string = rb'"(?>[^"\\]*(?:\\.[^"\\]*)*)"'
    for _ in range(_MATCHED_DEPTH):
        whole = rb'%b|[\[{](?>(?:[^"\[\]{}]+|%b)*)[\]}]' % (string, whole)
    return re.compile(rb'(?>(?:(?>(?:[^"\[\]{},]+|%b)+)(?:,|(?=[\]}])))*)' % whole, re.DOTALL)
