"""`salver agent`: wiring, start-up and a stop that fits in a pod's grace period."""

import asyncio
import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from serving.access.concurrency import Concurrency
from serving.access.control import AccessControl
from serving.access.layout import DEFAULT_GRACE_SECONDS, GRACE_VARIABLE
from serving.balancing.dispatch import PodGreeting
from serving.balancing.siblings import G, Siblings
from serving.flags import INTEGER, PORT, Value, parse_or_exit
from serving.http import lifecycle
from serving.http.budget import Budget
from serving.http.meter import Meter
from serving.http.pool import Pool
from serving.http.urls import Origin
from serving.pod.agent.balancer import PATIENCE_SECONDS, Balancer
from serving.pod.agent.batcher.batcher import Batcher
from serving.pod.agent.front import Front
from serving.pod.agent.logger.logger import PayloadLogger
from serving.pod.agent.options import OptionError, Options, positive
from serving.pod.agent.pages import Pages
from serving.pod.agent.readiness import LOOPBACK, Readiness, probes_from
from serving.pod.agent.servers import Servers
from serving.pod.draining import AGENT_FLUSH_SECONDS, agent_drain_seconds, hold_server
from serving.pod.termination import fail
from serving.trained_model.on_demand.greeting import ModelGreeting
from serving.trained_model.on_demand.replica import OwnReplica
from serving.trained_model.puller.downloads import PARALLEL_DOWNLOADS
from serving.trained_model.puller.puller import Puller

log = logging.getLogger(__name__)

# With the interpreter, the storage SDKs and the puller's downloads, this stays under half of the shipped 1Gi.
_BUDGET_BYTES = 256 * 2**20


def main(arguments: Sequence[str]) -> int:
    options = parse_or_exit(Options, arguments, program="salver agent", ignore_positional=True)
    level = logging.getLevelNamesMapping().get(os.environ.get("SERVING_LOGGING_LEVEL", "").upper(), logging.INFO)
    # Libraries log whole URLs and headers, signatures included, so only our own loggers follow the level.
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("serving").setLevel(level)
    try:
        lifecycle.run(_run_and_exit(options, os.environ))
    except OptionError as error:
        return fail(f"salver agent: {error}")
    return 0


async def _run_and_exit(options: Options, environment: Mapping[str, str]) -> None:
    await _run(options, environment, lifecycle.stop_signal())
    # A normal exit would wait for threads that may be stuck in a download, and the next agent cleans up after those.
    logging.shutdown()
    os._exit(0)


async def _run(options: Options, environment: Mapping[str, str], stop: asyncio.Event) -> None:
    """Serve until `stop` is set, then drain. Raises OptionError if the agent cannot start."""
    _check(options)
    drain_seconds = agent_drain_seconds(_variable(environment, GRACE_VARIABLE, INTEGER, DEFAULT_GRACE_SECONDS))
    passes_on = options.on_demand or options.balance_load
    control = AccessControl(options, limits_concurrency=not passes_on) if options.controls_access else None
    front, pages = _assemble(options, environment, control)
    # Downloads and a slow log store each get their own share, so that neither starves the other.
    asyncio.get_running_loop().set_default_executor(
        ThreadPoolExecutor(2 * PARALLEL_DOWNLOADS + max(options.workers, 0))
    )
    if pages.puller:
        try:
            pages.puller.start()
        except OSError as error:
            raise OptionError(f"--model-dir {options.model_dir}: {error.strerror}") from error
    servers = Servers(options, environment, front, pages, control)
    await servers.listen()

    async with asyncio.TaskGroup() as tasks:
        background = [tasks.create_task(part.run()) for part in (pages.puller, pages.balancer, front.logger) if part]
        background += [tasks.create_task(control.follow_files())] if control else []
        await stop.wait()
        log.info("Draining")
        pages.draining = True
        for part in filter(None, (pages.puller, pages.balancer)):
            part.stop()
        if front.batcher:
            front.batcher.flush()
        holding = tasks.create_task(hold_server(front.pool, front.server))
        await servers.drain(drain_seconds)
        holding.cancel()
        if front.logger:
            await front.logger.flush(AGENT_FLUSH_SECONDS)
        for task in background:
            task.cancel()
    await servers.close()


def _check(options: Options) -> None:
    if options.on_demand and not options.enable_puller:
        raise OptionError("--on-demand needs --enable-puller")
    if options.balance_load and (options.on_demand or not options.siblings):
        raise OptionError("--balance-load needs --siblings, and does not go with --on-demand")
    if options.siblings and not options.access_dir:
        raise OptionError("--siblings needs --access-dir, with whose token they prove who they are")


def _assemble(options: Options, environment: Mapping[str, str], control: AccessControl | None) -> tuple[Front, Pages]:
    pool, server, budget = Pool(), Origin(LOOPBACK, options.component_port), Budget(_BUDGET_BYTES)
    try_http2 = environment.get("ENABLE_HTTP2_AUTO_DETECTION", "").lower() in ("true", "1")
    readiness = Readiness(probes_from(environment), options.component_port, try_http2=try_http2)
    puller, batcher = _puller(options, environment, control) if options.enable_puller else None, None
    if options.enable_batcher:
        size, latency = positive("max-batchsize", options.max_batchsize), positive("max-latency", options.max_latency)
        batcher = Batcher(pool, server, size, latency / 1000)
    # The webhook sets a variable, since KServe's agent would refuse a flag that it does not know.
    if environment.get("SALVER_LOG_FAILURES") == "true":
        options = replace(options, log_failures=True)
    logger = PayloadLogger(options, budget) if options.log_url else None
    front = Front(pool, server, budget, logger, batcher, options.other_port)
    pages = Pages(readiness, Meter(), budget, puller, logger)
    ports = front.ports()
    if isinstance(puller, OwnReplica):
        from serving.pod.agent.model_router import ModelRouter  # It brings protobuf, which no other agent needs.

        front.router = ModelRouter(puller, ports, control.concurrency if control else Concurrency())
    elif options.balance_load and control:
        siblings = _siblings(options, environment, control, PodGreeting, PATIENCE_SECONDS)
        front.router = pages.balancer = Balancer(siblings, ports, control, readiness)
    return front, pages


def _puller(options: Options, environment: Mapping[str, str], control: AccessControl | None) -> Puller | OwnReplica:
    folders = Path(options.config_dir), Path(options.model_dir)
    server = Origin(LOOPBACK, _variable(environment, "SALVER_MODEL_SERVER_PORT", PORT, options.component_port))
    memory_limit = max(_variable(environment, "SALVER_MODEL_SERVER_MEMORY", INTEGER, 0), 0)
    if not options.on_demand:
        return Puller(*folders, server, memory_limit)
    return OwnReplica(_siblings(options, environment, control, ModelGreeting), *folders, server, memory_limit)


def _siblings(
    options: Options,
    environment: Mapping[str, str],
    control: AccessControl | None,
    greeting: type[G],
    patience: float = 0,
) -> Siblings[G]:
    def token() -> bytes:
        return control.token if control else b""

    pod = environment.get("SALVER_POD_NAME") or secrets.token_hex(8)
    return Siblings(options.siblings, options.sibling_port, token, pod, greeting, patience)


def _variable(environment: Mapping[str, str], name: str, value: Value[int], default: int) -> int:
    try:
        return value.parse(environment.get(name) or str(default))
    except ValueError as error:
        raise OptionError(f"{name}: {error}") from error
