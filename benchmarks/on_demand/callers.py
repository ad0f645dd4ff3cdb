"""Callers that check every answer, and try nothing twice."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from benchmarks.on_demand.catalog import BODIES
from benchmarks.on_demand.workload import Request
from serving.http.errors import HttpError
from serving.http.headers import first
from serving.http.pool import Pool
from serving.http.urls import Origin

_PATIENCE_SECONDS = 120


@dataclass
class Tally:
    times: list[float] = field(default_factory=list)
    """Of each right answer."""
    wrong: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    """Both are by cause."""
    marked_misses: int = 0
    """The Ray application marks an answer that waited for a load. Salver's agents count their own."""
    seconds: float = 0

    @property
    def sent(self) -> int:
        return len(self.times) + self.wrong.total() + self.failed.total()

    @property
    def rate(self) -> float:
        return len(self.times) / self.seconds

    def percentile(self, share: float) -> float:
        return sorted(self.times)[int(share * (len(self.times) - 1))] if self.times else 0


async def ask(pool: Pool, origin: Origin, request: Request, tally: Tally) -> None:
    """Salver reads the model's name in the path, and Ray in the header. Both get the same bytes."""
    name = request.model.name.encode()
    headers = [(b"content-type", b"application/json"), (b"serve_multiplexed_model_id", name)]
    began = time.perf_counter()
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            reply = await pool.request(origin, b"POST", b"/v1/models/%b:predict" % name, headers, BODIES[request.body])
            answer = await reply.read()
    except (HttpError, TimeoutError) as error:
        tally.failed[str(error) or f"no answer in {_PATIENCE_SECONDS} s"] += 1
        return
    seconds = time.perf_counter() - began
    if reply.status != 200:
        tally.failed[f"{reply.status} {answer[:300]!r}"] += 1
    elif not request.model.is_right(request.body, answer):
        tally.wrong[f"{request.model.name} answered {answer[:300]!r}"] += 1
    else:
        tally.times.append(seconds)
        tally.marked_misses += first(reply.headers, b"x-miss") is not None


async def send(requests: Iterator[Request], entrance: Callable[[], Origin], callers: int) -> Tally:
    """A closed loop: each caller takes the next request once its last is answered."""
    tally, pool, began = Tally(), Pool(), time.monotonic()

    async def call() -> None:
        for request in requests:
            await ask(pool, entrance(), request, tally)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(callers):
                group.create_task(call())
    finally:
        pool.close()
    tally.seconds = time.monotonic() - began
    return tally


def until_done(requests: Iterator[Request], is_done: Callable[[], bool]) -> Iterator[Request]:
    """Unlike `takewhile`, it skips no request at the end."""
    while not is_done():
        yield next(requests)


def for_seconds(requests: Iterator[Request], seconds: float) -> Iterator[Request]:
    end = time.monotonic() + seconds
    return until_done(requests, lambda: time.monotonic() >= end)
