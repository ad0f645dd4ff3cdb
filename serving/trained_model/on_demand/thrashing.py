"""Telling a cache that turns over from one that thrashes, and loads the same models again and again."""

import math

_WEIGHT = 0.02
"""Of one request in the running share. From a standing start, it takes 35 reloads to pass a half."""
_MOST_RELOADS = 0.5
_SOON_SECONDS, _SOON_LOADS = 10.0, 10
_PROTECTED_SECONDS = 10.0
_REPORTED_SECONDS = 60.0


class Thrashing:
    """While it holds, a model that was used lately is not evicted, so the loaded ones answer and the rest get 503."""

    def __init__(self) -> None:
        self._reloads = 0.0
        self._until = self._refused_at = -math.inf

    def note_hit(self) -> None:
        self._reloads *= 1 - _WEIGHT

    def note_miss(self, now: float, evicted_at: float, load_seconds: float, *, is_contended: bool) -> None:
        """A lone caller is never refused, since its loads are in nobody's way."""
        is_reload = now - evicted_at < max(_SOON_SECONDS, _SOON_LOADS * load_seconds)
        self._reloads += _WEIGHT * (is_reload - self._reloads)
        if self._reloads > _MOST_RELOADS and is_contended and now >= self._until:
            self._until, self._reloads = now + _PROTECTED_SECONDS, 0

    def protects(self, now: float, last_used: float) -> bool:
        return now < self._until and now - last_used < _PROTECTED_SECONDS

    def note_refusal(self, now: float) -> None:
        self._refused_at = now

    def has_refused(self, now: float) -> bool:
        """Lately. It lasts, so that a status does not come and go."""
        return now - self._refused_at < _REPORTED_SECONDS
