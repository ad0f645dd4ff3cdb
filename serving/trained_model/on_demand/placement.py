"""Which pods a model belongs on. Every agent works it out alike, from the pods' names and what they say is busy."""

import math
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

BUSY_RATE = 0.1
"""Requests a second, from which a model is loaded on its next pod before it moves there."""


class Use(Struct, array_like=True, frozen=True, gc=False):
    """Of a model that a pod has loaded."""

    rate: float = 0
    load: float = 0
    """Its requests at the server, on average."""


class Busy(NamedTuple):
    rate: float
    wanted_on: list[str]
    served_by: list[str]
    """Those of `wanted_on` that have it loaded or, until one has, any pod that does."""


def ranking(model: str, pods: Iterable[str]) -> list[str]:
    """Rendezvous hashing: the first is its home, and a pod that joins or leaves moves only its own share."""
    return sorted(pods, key=lambda pod: blake2b(f"{pod}/{model}".encode(errors="replace"), digest_size=8).digest())


def busy_models(uses: Mapping[str, Mapping[str, Use]], pods: list[str]) -> dict[str, Busy]:
    """`uses` are by pod, those that are leaving included. `pods` are those that can be a home."""
    holders: dict[str, list[str]] = {}
    for pod, models in uses.items():
        for model in models:
            holders.setdefault(model, []).append(pod)
    total = sum(use.load for models in uses.values() for use in models.values())
    busy = {}
    for model, its in holders.items():
        if (rate := sum(uses[pod][model].rate for pod in its)) >= BUSY_RATE:
            wanted = ranking(model, pods)[: _copies(sum(uses[pod][model].load for pod in its), total, len(pods))]
            busy[model] = Busy(rate, wanted, [pod for pod in wanted if pod in its] or its)
    return busy


def _copies(load: float, total: float, pods: int) -> int:
    """One for each request at a time. But where all pods are equally busy, a copy only takes another model's room."""
    return max(min(math.ceil(load), math.ceil(2 * pods * load / total)), 1) if load else 1
