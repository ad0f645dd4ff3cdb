"""One pod's part in keeping each caller to a rate. The manager shares the rate out; see `serving/load/allowances`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from serving.access.reports import Grant, Rate, Usage
from serving.http.errors import TooManyRequests

_GRANT_SECONDS = 5


@dataclass(slots=True)
class _Bucket:
    tokens: float
    counted: float
    share: float = 0
    share_until: float = 0
    usage: Usage = field(default_factory=Usage)


class RateLimit:
    """With no word from the manager, each of the `replicas` allows an equal part of the rate."""

    def __init__(self) -> None:
        self.rate: Rate | None = None
        self.replicas = 1
        self._buckets: dict[str, _Bucket] = {}

    def admit(self, caller: str, now: float) -> None:
        """Raises TooManyRequests."""
        if not (rate := self.rate):
            return
        bucket = self._buckets.get(caller) or self._buckets.setdefault(caller, _Bucket(rate.count, now))
        per_second = rate.per_second * (bucket.share if now < bucket.share_until else 1 / self.replicas)
        bucket.tokens = min(rate.count, bucket.tokens + (now - bucket.counted) * per_second)
        bucket.counted = now
        if bucket.tokens < 1:
            bucket.usage.refused += 1
            allowed = "1 request" if rate.count == 1 else f"{rate.count} requests"
            message = f"the rate limit is {allowed} in {rate.seconds} s for each caller"
            raise TooManyRequests(message, (1 - bucket.tokens) / per_second)
        bucket.tokens -= 1
        bucket.usage.admitted += 1

    def set_rate(self, rate: Rate | None) -> None:
        if rate != self.rate:
            self.rate = rate
            for bucket in self._buckets.values():
                bucket.tokens = rate.count if rate else 0

    def grant(self, grants: Mapping[str, Grant], now: float) -> None:
        for caller, grant in grants.items():
            bucket = self._buckets.setdefault(caller, _Bucket(0, now))
            bucket.tokens, bucket.counted = grant.tokens, now
            bucket.share, bucket.share_until = grant.share, now + _GRANT_SECONDS

    def usage(self) -> dict[str, Usage]:
        return {caller: bucket.usage for caller, bucket in self._buckets.items()} if self.rate else {}
