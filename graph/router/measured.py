"""Times a step, for the metrics and for the Server-Timing header."""

import re
from time import perf_counter

from graph.router.results import Call, Result, RoutingError, Runner
from serving.http.meter import CANCELLED, NO_ANSWER, Meter

# Proxies refuse an answer whose headers pass a few kilobytes.
_TIMING_LIMIT = 32


class Measured:
    def __init__(self, runner: Runner, meter: Meter, name: str) -> None:
        self._runner, self._meter = runner, meter
        self._name = re.sub(r"[^A-Za-z0-9._-]", "_", name)[:80].encode()

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        started, outcome = perf_counter(), CANCELLED
        timings, place = call.timings, _TIMING_LIMIT
        if timings is not None and (place := len(timings)) < _TIMING_LIMIT:
            timings.append(self._name)  # Steps are listed in the order they began.
        try:
            result = await self._runner.run(call, body, last)
            outcome = result.status // 100 if result.answered else NO_ANSWER
            return result
        except RoutingError:
            outcome = NO_ANSWER
            raise
        finally:
            seconds = perf_counter() - started
            self._meter.observe(outcome, seconds)
            if timings and place < _TIMING_LIMIT:
                timings[place] += b";dur=%.1f" % (seconds * 1000)
