"""The server's life: find the models, listen, answer until SIGTERM, drain."""

import argparse
import asyncio
import logging
import os
import re
import signal
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvloop
from kserve.logging import configure_logging, logger, trace_logger

from serving.http.server import bind
from serving.pod.server.files.search import visible
from serving.pod.server.formats import FORMATS, LoadError
from serving.pod.server.model import ServedModel, import_library, load_model
from serving.pod.server.protocols import grpc_server, rest_server
from serving.pod.server.repository import Repository
from serving.startup import lasting_objects
from serving.storage.destination import download_all
from serving.storage.errors import DownloadError

_DRAIN_SECONDS = 30
_MODELCAR_SECONDS = 60
_PASSED_PROBE = re.compile(r'/(ready|live) HTTP/[\d.]+" 200')


class ListenError(Exception):
    def __init__(self, host: str, port: int, cause: object) -> None:
        super().__init__(f"Cannot listen on {host or '*'}:{port}: {cause}")


def serve(options: argparse.Namespace) -> None:
    _set_up_logging(options)
    if options.workers > 1:
        logger.warning("--workers has no effect: this server is one process, and predicts on a pool of threads.")

    with lasting_objects():
        repository = _open_repository(options)
    run = asyncio.run if options.event_loop == "asyncio" else uvloop.run
    try:
        run(_answer(repository, options))
    finally:
        repository.close()


def _set_up_logging(options: argparse.Namespace) -> None:
    if options.configure_logging:
        configure_logging(options.log_config_file)
    # Each request has an access line and a latency line already. These would add two timings and two warnings.
    trace_logger.addFilter(lambda record: not str(record.msg).startswith("kserve.io."))
    warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")
    # The kubelet and the agent probe all the time.
    logging.getLogger("uvicorn.access").addFilter(lambda record: not _PASSED_PROBE.search(record.getMessage()))


def _open_repository(options: argparse.Namespace) -> Repository:
    """A lone model is loaded before any port opens, since the default readiness probe only connects."""

    def read(name: str, location: Path) -> ServedModel:
        model = load_model(name, location, preferred=options.framework, threads=options.nthread)
        model.enable_latency_logging = options.enable_latency_logging
        return model

    if options.framework:
        import_library(FORMATS[options.framework])
    folder = _local_folder(options.model_dir)
    repository = Repository(folder, read)
    try:
        holds_many = folder.is_dir() and all(path.is_dir() for path in visible(folder))
    except OSError as error:
        raise LoadError(f"Cannot read {folder}: {error.strerror}.") from error
    if not holds_many:
        repository.serve_alone(options.model_name)
    return repository


def _local_folder(model_dir: str) -> Path:
    if "://" in model_dir and not model_dir.startswith("file://"):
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


async def _answer(repository: Repository, options: argparse.Namespace) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(options.max_asyncio_workers, "predict"))
    host: str = options.bind_address
    rest = rest_server(repository, options)
    rpc = grpc_server(repository, options)
    if options.enable_grpc:
        try:
            rpc.add_insecure_port(f"{f'[{host}]' if ':' in host else host or '[::]'}:{options.grpc_port}")
        except RuntimeError as error:
            raise ListenError(host, options.grpc_port, "the port is in use, or the address is not local") from error
    try:
        listener = bind(host, options.http_port)
    except (OSError, OverflowError) as error:
        raise ListenError(host, options.http_port, error) from error

    # uvicorn drains on these, then raises them again for the handler that it found.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, rest.handle_exit)
    await rpc.start()
    initial = None if repository.ready else asyncio.create_task(repository.load_subfolders())
    logger.info("Listening on %s:%d", host or "*", options.http_port)
    try:
        await rest.serve([listener])
    finally:
        if initial:
            initial.cancel()
        await rpc.stop(_DRAIN_SECONDS)
