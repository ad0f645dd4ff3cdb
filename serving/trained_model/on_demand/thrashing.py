"""Telling a cache that turns over from one that thrashes, and spends its time loading the same models again."""

import math

_WEIGHT = 0.02
"""Of one request in the running share. From a standing start, it takes 35 reloads to pass a half."""
_MOST_RELOADS, _MOST_LOADING = 0.5, 0.8
_LOADING_SECONDS = 1.0
_SOON_SECONDS, _SOON_LOADS = 10.0, 10
_PROTECTED_SECONDS = 10.0
_REPORTED_SECONDS = 60.0


class Thrashing:
    """While it holds, a model that was used lately is not evicted, so the loaded ones answer and the rest get 503."""

    def __init__(self) -> None:
        self._reloads = self._loading = 0.0
        """Running shares: of the requests, and of the time."""
        self._waiting, self._changed_at = 0, 0.0
        self._until = self._refused_at = -math.inf

    def note_hit(self) -> None:
        self._reloads *= 1 - _WEIGHT

    def begin_miss(self, now: float, evicted_at: float, load_seconds: float) -> None:
        """Loads that leave the pod idle, or that one caller has to itself, are in nobody's way."""
        is_reload = now - evicted_at < max(_SOON_SECONDS, _SOON_LOADS * load_seconds)
        self._reloads += _WEIGHT * (is_reload - self._reloads)
        self._count_waiting(now, 1)
        is_saturated = self._waiting > 1 and self._loading > _MOST_LOADING
        if self._reloads > _MOST_RELOADS and is_saturated and now >= self._until:
            self._until, self._reloads = now + _PROTECTED_SECONDS, 0

    def end_miss(self, now: float) -> None:
        self._count_waiting(now, -1)

    def protects(self, now: float, last_used: float) -> bool:
        return now < self._until and now - last_used < _PROTECTED_SECONDS

    def note_refusal(self, now: float) -> None:
        self._refused_at = now

    def has_refused(self, now: float) -> bool:
        """Lately. It lasts, so that a status does not come and go."""
        return now - self._refused_at < _REPORTED_SECONDS

    def _count_waiting(self, now: float, change: int) -> None:
        weight = 1 - math.exp((self._changed_at - now) / _LOADING_SECONDS)
        self._loading += weight * (bool(self._waiting) - self._loading)
        self._waiting, self._changed_at = self._waiting + change, now
