"""The agent's ports, and the order in which they close."""

import asyncio
import logging
import sys
from collections.abc import Mapping
from functools import partial
from time import monotonic

from serving.access.control import AccessControl
from serving.access.exposition import counts_page
from serving.access.layout import DRAINED_PATH, METRICS_PATH
from serving.access.pages import report_page
from serving.flags import bind_host
from serving.http.budget import Budget
from serving.http.chain import Chain
from serving.http.messages import Handler, Request, Response
from serving.http.meter import Meter
from serving.http.server import Server
from serving.http.urls import parse_url
from serving.pod.agent.balancer_metrics import balancer_metrics
from serving.pod.agent.cache_pages import cache_metrics, cache_page
from serving.pod.agent.front import Front
from serving.pod.agent.logger.formats import extension_of, marshaller
from serving.pod.agent.options import OptionError, Options
from serving.pod.agent.pages import Pages
from serving.pod.agent.predictor_link import PredictorLink
from serving.pod.agent.readiness import LOOPBACK
from serving.pod.draining import AGENT_QUIET_SECONDS
from serving.trained_model.cache_report import CACHE_PATH
from serving.trained_model.on_demand.replica import OwnReplica
from serving.trained_model.repository_calls import refuse_repository_calls

log = logging.getLogger(__name__)

_UNIX_SOCKET = "\0/kserve/agent.sock"
_REPORT_BUDGET_BYTES = 16 * 2**20


class Servers:
    def __init__(
        self,
        options: Options,
        environment: Mapping[str, str],
        front: Front,
        pages: Pages,
        control: AccessControl | None,
    ) -> None:
        self._options, self._front, self._pages, self._control = options, front, pages, control
        self._address = bind_host(environment=environment)
        self._guards = [refuse_repository_calls] if pages.puller else []
        self._for_callers: list[Server] = []
        self._others: list[Server] = []
        self._drained = asyncio.Event()

    async def listen(self) -> None:
        """Raises OptionError. The port that is probed opens last, so a pod that is Ready has them all."""
        options, front = self._options, self._front
        if front.logger and front.logger.stores_blobs:
            await self._serve_marshaller()
        if self._control:
            await self._serve_entrances(self._control)
        if front.router and options.siblings:
            chain = Chain(front.router.handle_sibling, Meter())
            server = Server(chain.handle, budget=front.budget)
            (self._others if self._pages.balancer else self._for_callers).append(server)
            await _listen(server, self._address, options.sibling_port)
        sees_calls = front.logger or self._control or self._guards
        chain = Chain(self._checked(front.handle), self._pages.meter, self._pages.find, self._guards)
        server = Server(chain.handle, budget=front.budget, relay=None if sees_calls else front.relay)
        self._for_callers.append(server)
        port = await _listen(server, self._address, options.port)
        log.info("Listening on port %d, for the server on port %d", port, options.component_port)
        # An agent that is confined to one address shares its network with others, and the socket's name is fixed.
        if not self._address and sys.platform == "linux":
            try:
                await server.listen_unix(_UNIX_SOCKET)
            except OSError as error:
                log.warning("Not listening on @%s: %s", _UNIX_SOCKET[1:], error.strerror)

    async def drain(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        await asyncio.gather(*(each.drain(AGENT_QUIET_SECONDS, seconds) for each in self._for_callers))
        if self._pages.balancer:
            await self._pages.balancer.finish(deadline)
        self._drained.set()

    async def close(self) -> None:
        await asyncio.gather(*(server.close(grace=0.1) for server in self._others))

    def _checked(self, handler: Handler) -> Handler:
        return self._control.around(handler) if self._control else handler

    async def _serve_entrances(self, control: AccessControl) -> None:
        options, front = self._options, self._front
        handlers = front.entrances()
        if len(options.entrance_port) > len(handlers):
            raise OptionError("--entrance-port: each one after the first needs an --other-port")
        for port, handler in zip(options.entrance_port, handlers, strict=False):
            chain = Chain(control.around(handler), self._pages.meter, guards=self._guards)
            self._for_callers.append(server := Server(chain.handle, budget=front.budget))
            await _listen(server, self._address, port)

        # With a budget of its own, it goes on reporting when callers have used up theirs.
        self._others.append(server := Server(partial(self._report, control), budget=Budget(_REPORT_BUDGET_BYTES)))
        await _listen(server, self._address, options.report_port)
        if options.predictor_host:
            try:
                predictor = parse_url(f"http://{options.predictor_host}")
            except ValueError as error:
                raise OptionError(f"--predictor-host: {error}") from error
            link = PredictorLink(control, front.pool, options.component, predictor)
            self._others.append(server := Server(link.handle, budget=front.budget))
            await _listen(server, LOOPBACK, options.predictor_port)

    async def _report(self, control: AccessControl, request: Request) -> Response:
        path, replica = request.path.decode("latin-1"), self._pages.puller
        if path == DRAINED_PATH:
            await self._drained.wait()
            return Response(200)
        if path == METRICS_PATH and self._pages.balancer:
            return counts_page(control.counter.counts(), balancer_metrics(self._pages.balancer))
        if not isinstance(replica, OwnReplica):
            return await report_page(control, request)
        if path == CACHE_PATH:
            return cache_page(replica, request)
        if path == METRICS_PATH:
            return counts_page(control.counter.counts(), cache_metrics(replica))
        return await report_page(control, request, lacks_room=replica.cache.thrashing.has_refused(monotonic()))

    async def _serve_marshaller(self) -> None:
        options = self._options
        server = Server(marshaller(extension_of(options.log_store_format)), budget=self._front.budget)
        try:
            await server.listen(LOOPBACK, options.log_marshaller_port)
        except OSError as error:
            log.warning("The marshaller is not listening on port %d: %s", options.log_marshaller_port, error.strerror)
        else:
            self._others.append(server)


async def _listen(server: Server, address: str, port: int) -> int:
    try:
        return await server.listen(address, port)
    except OSError as error:
        raise OptionError(f"cannot listen on port {port}: {error.strerror}") from error
