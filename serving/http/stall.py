"""Noticing a caller that has stopped sending its request, or taking its response."""

from serving.http.budget import PATIENCE_SECONDS, Budget, is_slow
from serving.http.errors import HttpError


class Stall:
    """Tells from a count of bytes, read a few times a second, when a caller has stopped moving them."""

    __slots__ = ("_count", "_period_began", "_period_count", "_since")

    def __init__(self) -> None:
        self._count: int | None = None

    def is_over(self, now: float, count: int | None, held: int, limit: float, budget: Budget) -> bool:
        """`count` is None unless we wait for the caller. `held` is what is kept in memory for it meanwhile."""
        if count is None or self._count is None:
            self._count = count
            self._since = self._period_began = now
            self._period_count = count or 0
            return False
        if count != self._count:
            self._count, self._since = count, now
        if now - self._period_began >= PATIENCE_SECONDS:
            if budget.needs_back(held) and is_slow(count - self._period_count, held):
                return True
            self._period_began, self._period_count = now, count
        return 0 < limit < now - self._since


def stalled() -> HttpError:
    return HttpError(408, "the rest of the request did not come")
