"""Choosing a replica for a request."""

import random
from collections.abc import Mapping, Sequence
from typing import Protocol

from serving.http.messages import Request


class Picker(Protocol):
    def __call__(self, request: Request | None, addresses: Sequence[str], loads: Mapping[str, int]) -> str:
        """One of `addresses`, which is never empty. There is no request when a whole connection is relayed."""


def least_busy(request: Request | None, addresses: Sequence[str], loads: Mapping[str, int]) -> str:
    return min(addresses, key=lambda address: (loads.get(address, 0), random.random()))
