"""The models that a server has lately ended with. Once says little, since a server can also be killed from outside."""

from time import monotonic
from typing import NamedTuple

_LASTING_SECONDS = 600.0
_DYING_SECONDS = 0.2
_NEWS_SECONDS = 5.0


class _End(NamedTuple):
    at: float
    is_own: bool


class Suspicion:
    def __init__(self) -> None:
        self._ends: dict[str, _End] = {}

    def __contains__(self, name: str) -> bool:
        if name in self._ends and monotonic() - self._ends[name].at > _LASTING_SECONDS:
            self.clear(name)
        return name in self._ends

    def add(self, name: str, *, is_own: bool = True) -> None:
        """Siblings pass theirs on, so that a model gets two tries in all, and not two on each pod."""
        if name not in self:
            self._ends[name] = _End(monotonic(), is_own)

    def clear(self, name: str) -> None:
        self._ends.pop(name, None)

    def is_from_before(self, name: str, began: float) -> bool:
        """Whether a call that began then has met a second end, and not the first one again."""
        return name in self and (not self._ends[name].is_own or self._ends[name].at < began - _DYING_SECONDS)

    def names(self) -> list[str]:
        return [name for name in list(self._ends) if name in self]

    def news(self) -> list[str]:
        return [name for name, end in self._ends.items() if end.is_own and monotonic() - end.at < _NEWS_SECONDS]
