"""Matches whole strings against `*` and `?`."""

import re
from collections.abc import Iterable, Iterator

from graph.conditions.work import Work

# A search can compare every character of the text with every one of the pattern, so texts are taken in slices.
_SLICE = 2048


class Glob:
    def __init__(self, pattern: str) -> None:
        between_stars: list[list[str]] = [[]]
        for token in re.findall(r"\\.|.", pattern, re.DOTALL):
            if token == "*":
                between_stars.append([])
            else:
                between_stars[-1].append("." if token == "?" else re.escape(token[-1]))
        self._widths = [len(tokens) for tokens in between_stars]
        head, *rest = sources = ["".join(tokens) for tokens in between_stars]
        self._segments = [re.compile(source, re.DOTALL) for source in sources]
        # Atomic groups keep any pattern from backtracking without end.
        middle = "".join(f"(?>.*?{source})" for source in rest[:-1])
        self._whole = re.compile(head + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)
        self._length = len(pattern)

    def matches(self, text: str, work: Work) -> bool:
        if len(text) > _SLICE:
            return self.matches_pieces([text], work)
        work.spend(len(text) * self._length >> 9)
        return self._whole.fullmatch(text) is not None

    def matches_pieces(self, pieces: Iterable[str], work: Work) -> bool:
        """Takes the first match of each segment in turn, and keeps only the text where the next could begin."""
        text, index, last = "", 0, len(self._segments) - 1
        for more in self._slices(pieces, work):
            text += more
            while index < last:
                segment = self._segments[index]
                if not (found := segment.search(text) if index else segment.match(text)):
                    break
                text, index = text[found.end() :], index + 1
            if (excess := len(text) - self._widths[index]) > 0:
                if not index:
                    return False
                text = text[excess:]
        return index == last and self._segments[last].fullmatch(text) is not None

    def _slices(self, pieces: Iterable[str], work: Work) -> Iterator[str]:
        yield ""
        for piece in pieces:
            for start in range(0, len(piece), _SLICE):
                work.spend(1 + self._length * 4)
                yield piece[start : start + _SLICE]
