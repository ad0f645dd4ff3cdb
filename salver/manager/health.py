"""/healthz and /readyz, and the check that notices a leader whose work has stalled."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from salver.manager.options import Options
from serving.kube.controller import Attempt, Controller, Outcome
from serving.kube.rates import Clock

log = logging.getLogger(__name__)

Check = Callable[[], str | None]
"""Gives the reason for failing, or None."""


def probe_application(liveness: Mapping[str, Check], readiness: Mapping[str, Check]) -> web.Application:
    application = web.Application()
    for path, checks in (("/healthz", liveness), ("/readyz", readiness)):
        application.router.add_get(path, _prober(checks))
        application.router.add_get(path + "/{name}", _prober(checks))
    application.router.add_get("/health-check", _prober(liveness))  # Cluster Autoscaler's name for it.
    return application


def _prober(checks: Mapping[str, Check]) -> Callable[[web.Request], Awaitable[web.Response]]:
    logged: dict[str, str | None] = {}

    def run_check(name: str) -> str:
        reason = checks[name]()
        # The port is open to the whole cluster, so the reason goes only to the log.
        if reason and reason != logged.get(name):
            log.info("The %s check fails: %s", name, reason)
        logged[name] = reason
        return f"[-]{name} failed: reason withheld" if reason else f"[+]{name} ok"

    async def probe(request: web.Request) -> web.Response:
        names = [request.match_info["name"]] if request.match_info else [*checks]
        if not set(names) <= checks.keys():
            raise web.HTTPNotFound
        excluded = {name for value in request.query.getall("exclude", ()) for name in value.split(",")}
        lines = [f"[+]{name} excluded: ok" if name in excluded else run_check(name) for name in names]
        if any(line.startswith("[-]") for line in lines):
            return web.Response(status=500, text="\n".join([*lines, "healthz check failed\n"]))
        return web.Response(text="\n".join([*lines, "healthz check passed\n"]) if "verbose" in request.query else "ok")

    return probe


class StallCheck:
    """Only time during which a key waits for a worker counts.

    So neither an idle cluster nor a bad object, whose retries wait outside the queue, can restart the manager.
    """

    def __init__(self, controller: Controller, options: Options, clock: Clock = time.monotonic) -> None:
        self._controller = controller
        self._options = options
        self._clock = clock
        self._ended: float | None = None
        self._succeeded = 0.0
        self._failing_limit = options.max_startup_time
        controller.observers.append(self._observe)

    def start(self) -> None:
        """Start the clocks. Until then this is a standby, which always passes."""
        self._ended = self._succeeded = self._clock()

    def check(self) -> str | None:
        waiting = self._controller.queue.waiting_since
        if self._ended is None or waiting is None:
            return None
        now = self._clock()
        if now - max(waiting, self._ended) > self._options.max_inactivity:
            return f"work is waiting, and no reconcile has ended for {self._options.max_inactivity:g}s"
        if now - max(waiting, self._succeeded) > self._failing_limit:
            return f"work is waiting, and no reconcile has succeeded for {self._failing_limit:g}s"
        return None

    def _observe(self, _: Attempt, outcome: Outcome) -> None:
        self._ended = self._clock()
        if outcome in (Outcome.SUCCESS, Outcome.REQUEUE_AFTER):
            self._succeeded, self._failing_limit = self._ended, self._options.max_failing_time
