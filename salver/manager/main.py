"""`salver manager`: settings, signals and the exit status."""

import asyncio
import dataclasses
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import uvloop

from salver.manager.logs import configure_logging
from salver.manager.manager import Clients, Manager
from salver.manager.options import Options
from salver.manager.servers import CannotStart
from salver.manager.settings import BadSettings, load_settings
from serving.kube.client import Client
from serving.kube.credentials import load_credentials
from serving.kube.errors import KubeError
from serving.kube.rates import Clock, TokenBucket
from serving.kube.transport import Transport

log = logging.getLogger(__name__)

_STOP_SECONDS = 30


def main(arguments: Sequence[str], clock: Clock = time.monotonic) -> int:
    try:
        options = load_settings(arguments, os.environ)
    except BadSettings as error:
        print("\n".join(f"salver manager: {problem}" for problem in error.args), file=sys.stderr)
        return 1
    configure_logging(options)
    log.info("Starting Salver %s", version("salver"), extra={"fields": {"options": dataclasses.asdict(options)}})
    # The caches hold a great many containers and no cycles, so walking them as often as usual is wasted time.
    gc.set_threshold(20_000, 20, 100)
    try:
        uvloop.run(_serve(options, clock))
    except Exception as error:
        for cause in _causes(error):
            expected = isinstance(cause, CannotStart | KubeError)
            log.critical("%s", cause if expected else "The manager crashed", exc_info=None if expected else cause)
        return 1
    log.info("Stopped")
    return 0


async def _serve(options: Options, clock: Clock) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():
            _abort("Stopping at once, on a second signal")
        stop.set()
        loop.call_later(_STOP_SECONDS, _abort, f"Did not stop within {_STOP_SECONDS}s")

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, on_signal)

    credentials = await load_credentials(options.kubeconfig)
    limit = TokenBucket(options.kube_client_qps, options.kube_client_burst) if options.kube_client_qps > 0 else None
    async with (
        Client(Transport(credentials, limit=limit)) as reconciling,
        Client(Transport(credentials, limit=limit)) as housekeeping,
        Client(Transport(credentials, timeout=max(options.leader_elect_renew_deadline / 2, 1))) as election,
    ):
        manager = Manager(options, os.environ, Clients(reconciling, housekeeping, election), clock)
        loop.add_signal_handler(signal.SIGUSR2, _dump, manager)
        await manager.run(stop)


def _dump(manager: Manager) -> None:
    # As an error, so that it shows at any usual log level.
    log.error("Snapshot, as SIGUSR2 asked", extra={"fields": {"snapshot": manager.snapshot()}})


def _abort(reason: str) -> None:
    log.critical(reason)
    os._exit(1)


def _causes(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _causes(inner)
    else:
        yield error
