"""The server's life: find the models, listen, answer until SIGTERM, drain."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from serving.http import lifecycle
from serving.http.budget import Budget
from serving.http.errors import describe
from serving.http.meter import Meter
from serving.http.server import Server, bind
from serving.http.state import Timeouts
from serving.http.workers import check_free, supervise
from serving.pod.draining import Demand, wait_while_needed
from serving.pod.server import logs
from serving.pod.server.files.folders import Contents, models_in
from serving.pod.server.formats import FORMATS, LoadError, import_library
from serving.pod.server.front import Front
from serving.pod.server.models.loading import load_model
from serving.pod.server.options import Options
from serving.pod.server.repository import Models, Repository
from serving.pod.server.scheduler import Capacity
from serving.startup import lasting_objects

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_MODELCAR_SECONDS = 60
_BUDGET_BYTES = 256 * 2**20
# Threads start only when they are needed. Each model has its own, lower limit, so that none takes them all.
_MOST_THREADS = 512


class StartError(Exception):
    """The message says why the server cannot run."""


def serve(options: Options) -> int:
    """Returns the exit status. Raises LoadError or StartError."""
    try:
        logs.set_up(configure=options.configure_logging, config_file=options.log_config_file)
    except ValueError as error:
        raise StartError(str(error)) from error
    if options.framework:
        with lasting_objects():
            import_library(FORMATS[options.framework])
    folder = _local_folder(options.model_dir)
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    contents = models_in(folder, options.model_name, in_pod=in_pod)
    if options.workers == 1:
        _Worker(options, folder, contents, Meter(), ()).run(0, None)
        return 0

    for port in _ports(options):
        with _listening(options.bind_address, port):
            check_free(options.bind_address, port)
    private = [bind(_LOOPBACK, 0) for _ in range(options.workers)]
    ports = [listener.getsockname()[1] for listener in private]
    # Each loads for itself after the fork, which the libraries' pools of threads would not survive.
    return supervise(private, _Worker(options, folder, contents, Meter(options.workers), ports).run)


@dataclass(frozen=True)
class _Worker:
    options: Options
    folder: Path
    contents: Contents
    meter: Meter
    private_ports: Sequence[int]
    demand: Demand = field(default_factory=Demand)

    def run(self, index: int, private: socket.socket | None) -> None:
        options = self.options
        self.meter.write_as(index)
        budget = Budget(max(_BUDGET_BYTES, 4 * options.max_body_bytes))
        threads = ThreadPoolExecutor(_MOST_THREADS, "predict")
        capacity = Capacity(threads, options.max_asyncio_workers, options.max_waiting_requests, budget.limit // 2)
        read = partial(load_model, preferred=options.framework, threads=options.nthread)
        repository = Repository(self.folder, read, capacity)
        # Before any port opens, since the default readiness probe only connects.
        with lasting_objects():
            repository.require(self.contents.required)
        # The event loop waits this long for the GIL, each time, while a model's Python code runs.
        sys.setswitchinterval(0.001)
        # By default, the objects of 30 waiting requests would start a collection.
        gc.set_threshold(10_000)
        lifecycle.run(self._answer(repository, budget, private))

    async def _answer(self, repository: Repository, budget: Budget, private: socket.socket | None) -> None:
        options, models = self.options, await self._models(repository, private)
        is_configured = bool(options.log_config_file) or not options.configure_logging
        requests = logs.RequestLog(latencies=options.enable_latency_logging, is_configured=is_configured)
        front = Front(models, options, self.meter, budget, requests, self.demand)
        server = Server(front.handle, Timeouts(idle=options.timeout_keep_alive), budget=budget, answers_in_groups=True)

        stop, interrupted = lifecycle.stop_signal(), asyncio.Event()

        def interrupt() -> None:
            interrupted.set()
            stop.set()

        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupt)
        initial = asyncio.create_task(repository.try_all(self.contents.optional))
        for port in _ports(options):
            with _listening(options.bind_address, port):
                await server.accept_from(bind(options.bind_address, port, reuse_port=bool(private)))
        log.info("Listening on %s:%d", options.bind_address or "*", options.http_port)

        await stop.wait()
        log.info("Draining")
        server.send_callers_away()
        await server.close(grace=await wait_while_needed(self.demand, interrupted))
        initial.cancel()
        requests.flush()
        logging.shutdown()
        os._exit(0)  # A normal exit would wait for threads that a model's own code may never give back.

    async def _models(self, repository: Repository, private: socket.socket | None) -> Models:
        if not private:
            return repository
        from serving.pod.server.workers import Workers

        workers = Workers(repository, self.private_ports)
        await Server(workers.answer_sibling).accept_from(private)
        return workers


def _ports(options: Options) -> list[int]:
    return list(dict.fromkeys([options.http_port, *[options.grpc_port] * options.enable_grpc]))


@contextmanager
def _listening(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartError(f"Cannot listen on {host or '*'}:{port}: {describe(error)}") from error


def _local_folder(model_dir: str) -> Path:
    if "://" in model_dir and not model_dir.startswith("file://"):
        from serving.storage.destination import download_all
        from serving.storage.errors import DownloadError

        folder = Path(tempfile.mkdtemp(prefix="model-"))
        try:
            download_all([(model_dir, folder)])
        except DownloadError as error:
            raise LoadError(str(error)) from error
        return folder

    folder = Path(model_dir.removeprefix("file://"))
    if os.environ.get("MODEL_INIT_MODE") == "async":
        # A modelcar makes this link once it runs, which may be after the server does.
        deadline = time.monotonic() + _MODELCAR_SECONDS
        while not folder.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
    return folder
