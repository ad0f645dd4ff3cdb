"""The sequence of requests that every contender gets, and the hit rate that one LRU cache would have on it."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from benchmarks.on_demand.catalog import BODIES, Model

REPLICAS = 3


class Request(NamedTuple):
    model: Model
    body: int
    """An index of BODIES."""


@dataclass(frozen=True)
class Baseline:
    """Of Salver's run: what a peer is given, and is compared with."""

    room: int
    rate: float


@dataclass(frozen=True)
class Workload:
    models: Sequence[Model]
    seed: int
    callers: int
    seconds: int

    @property
    def warm_up(self) -> int:
        """In requests, not seconds, so that a slower contender's cache is as warm."""
        return max(len(self.models) // 2, 200)

    @property
    def shift_every(self) -> int:
        return max(len(self.models) // 5, 100)

    def requests(self) -> Iterator[Request]:
        """Zipf 1.0, without end. At each shift, a random tenth of the ranks are dealt again among their models."""
        random, count = np.random.default_rng([self.seed, 1]), len(self.models)
        by_rank, weights = random.permutation(count), 1 / np.arange(1, count + 1)
        while True:
            numbers = random.choice(by_rank, self.shift_every, p=weights / weights.sum())
            bodies = random.integers(len(BODIES), size=self.shift_every)
            for number, body in zip(numbers.tolist(), bodies.tolist(), strict=True):
                yield Request(self.models[number], body)
            ranks = random.choice(count, count // 10, replace=False)
            by_rank[ranks] = random.permutation(by_rank[ranks])

    def lru_hit_rate(self, room: int, measured: int) -> float:
        """Over that many requests after the warm-up, in a cache of `room` bytes that loads in no time."""
        cache: OrderedDict[str, int] = OrderedDict()
        used = hits = 0
        for index, (model, _) in enumerate(islice(self.requests(), self.warm_up + measured)):
            if model.name in cache:
                cache.move_to_end(model.name)
                hits += index >= self.warm_up
                continue
            cache[model.name] = model.memory
            used += model.memory
            while used > room:
                used -= cache.popitem(last=False)[1]
        return hits / measured
