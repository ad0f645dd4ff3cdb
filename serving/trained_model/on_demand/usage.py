"""How busy each loaded model is, for a pod's greeting."""

import heapq
import math
from collections.abc import Container, Iterable

from serving.trained_model.on_demand.placement import Use
from serving.trained_model.on_demand.slot import Slot

_MOST_BUSY = 128
# Whether a model is worth moving warm is judged over longer than whether it needs another copy.
_RATE_SECONDS, _LOAD_SECONDS = 20.0, 3.0
_FORGOTTEN_RATE = 0.01


class Usage:
    def __init__(self) -> None:
        self._uses: dict[str, Use] = {}
        self._seen: dict[str, tuple[int, float]] = {}

    def sample(self, loaded: Iterable[Slot], seconds: float) -> None:
        """Running means. A model that has left memory starts again."""
        uses, seen = {}, {}
        rate_weight, load_weight = (1 - math.exp(-seconds / span) for span in (_RATE_SECONDS, _LOAD_SECONDS))
        for slot in loaded:
            requests, busy = seen[slot.name] = (slot.hits + slot.misses, slot.busy_seconds)
            requests_before, busy_before = self._seen.get(slot.name, (requests, busy))
            use = self._uses.get(slot.name) or Use()
            rate = use.rate + rate_weight * ((requests - requests_before) / seconds - use.rate)
            if rate > _FORGOTTEN_RATE:
                uses[slot.name] = Use(rate, use.load + load_weight * ((busy - busy_before) / seconds - use.load))
        self._uses, self._seen = uses, seen

    def busiest(self, loaded: Container[str]) -> dict[str, Use]:
        uses = (each for each in self._uses.items() if each[0] in loaded)
        return dict(heapq.nlargest(_MOST_BUSY, uses, key=lambda each: each[1].rate))
