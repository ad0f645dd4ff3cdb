"""The rule of `salver.dev/load-balancing: prefix`: stay with the cache until its pod is saturated."""

from collections import Counter, deque
from collections.abc import Collection, Mapping

from serving.balancing.prefix_index import PrefixIndex
from serving.balancing.prompts import Prompt

# These three are numbers of requests, for each pod that there is.
_RECENT = 64
_COPY_LIFETIME = 16
_MOST_MISSED_TURNS = 8

_BUSIER = 2
"""A pod is never saturated unless it has this many requests more than the one that would relieve it."""
_FAR_BUSIER = 16
"""It always is if it has this many more than twice the others' mean."""
_LEEWAY, _LEEWAY_WHEN_NEW = 1, 4
"""A pod that is this much busier still gets its turn. A new prefix brings later requests, which outweigh those now."""
_BY_CHANCE = 8
_OVERUSED, _UNDERUSED = 1.5, 0.5
"""Of an even share of the recent requests."""


class PrefixPicker:
    def __init__(self) -> None:
        self._index = PrefixIndex()
        self._recent: deque[str] = deque()
        self._served: Counter[str] = Counter()
        """How often each pod is in `_recent`."""
        self._turns: dict[str, int] = {}
        """How often each was chosen from among equals."""

    def pick(self, prompt: Prompt, loads: Mapping[str, int], limit: int) -> str:
        """One of `loads`, which has the open requests of each pod. `limit` is `containerConcurrency`, or zero."""
        known = self._index.holders(prompt, loads)
        holders: Collection[str] = known or loads
        pod = self._next_of(holders, loads, limit, _LEEWAY if known else _LEEWAY_WHEN_NEW)
        if known and (relief := self._relief(pod, loads, limit)):
            holders = self._index.holders(prompt, relief) or relief
            pod = self._next_of(holders, loads, limit, _LEEWAY)
        if len(holders) > 1:
            self._take_turn(pod, loads)
        self._index.record(prompt, pod, _COPY_LIFETIME * len(loads))
        self._note(pod, _RECENT * len(loads))
        return pod

    def _next_of(self, pods: Collection[str], loads: Mapping[str, int], limit: int, leeway: int) -> str:
        """They take turns, unless busier than the rest. By load alone, idle pods tie, and the first would get all."""
        least = min(loads[pod] for pod in pods)
        most = least + leeway + least // 8
        most = min(most, limit - 1) if least < limit else most
        return min((pod for pod in pods if loads[pod] <= most), key=lambda pod: (self._turns.get(pod, 0), loads[pod]))

    def _take_turn(self, pod: str, pods: Collection[str]) -> None:
        """A pod that was passed over, or is new, makes up for a few turns and no more."""
        turn = self._turns.get(pod, 0) + 1
        self._turns = {each: max(self._turns.get(each, 0), turn - _MOST_MISSED_TURNS) for each in pods} | {pod: turn}

    def _relief(self, pod: str, loads: Mapping[str, int], limit: int) -> list[str]:
        """The pods that should take its request, if it is saturated.

        Loads differ by chance from one moment to the next, and a move costs a whole prompt and evicts another. So
        a small difference counts only if the recent requests show that it will last.
        """
        load, served = loads[pod], self._served
        if 0 < limit <= load and (free := [other for other, its in loads.items() if its < limit]):
            return free
        if not (quieter := [other for other, its in loads.items() if its + _BUSIER <= load]):
            return quieter
        even_share = sum(served[each] for each in loads) / len(loads)
        if load >= _FAR_BUSIER + 2 * (sum(loads.values()) - load) / (len(loads) - 1):
            return quieter
        if served[pod] > _OVERUSED * even_share + _BY_CHANCE:
            return [other for other in quieter if served[other] < even_share]
        return [other for other in quieter if served[other] < _UNDERUSED * even_share < served[pod] / 2]

    def _note(self, pod: str, window: int) -> None:
        self._recent.append(pod)
        self._served[pod] += 1
        while len(self._recent) > window:
            self._served[oldest := self._recent.popleft()] -= 1
            if not self._served[oldest]:
                del self._served[oldest]
