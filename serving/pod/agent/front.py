"""What the agent does with a request: the logger, the way to its pod, then the batcher or the proxy."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from serving.http.budget import Budget
from serving.http.errors import ConnectError
from serving.http.messages import Body, Handler, Request, Response, Send
from serving.http.pool import Pool
from serving.http.proxy import body_of, forward
from serving.http.relay import Relay
from serving.http.urls import Origin
from serving.pod.agent.balancer import Balancer
from serving.pod.agent.batcher.batcher import Batcher
from serving.pod.agent.logger.copying import serve_and_copy
from serving.pod.agent.logger.logger import PayloadLogger

if TYPE_CHECKING:
    from serving.pod.agent.model_router import ModelRouter


@dataclass
class Front:
    pool: Pool
    server: Origin
    budget: Budget
    logger: PayloadLogger | None
    batcher: Batcher | None
    other_ports: Sequence[int] = ()
    """The server's, after its first."""
    router: "ModelRouter | Balancer | None" = None

    def handle(self, request: Request) -> Awaitable[Response]:
        """Not a coroutine itself, since each one on the way costs a small request about 2%."""
        if self.logger or self.batcher:
            return self._log_or_batch(request)
        return self.router.handle(0, request) if self.router else forward(request, self.pool, self.server)

    async def _log_or_batch(self, request: Request) -> Response:
        is_held = self._batcher_for(request) or (self.router and self.router.holds_body(request))
        body = await (request.read() if is_held else body_of(request))
        serve = partial(self.router.handle, 0) if self.router else self._to_server
        return await (serve_and_copy(self.logger, request, body, serve) if self.logger else serve(request, body))

    async def relay(self) -> Relay | None:
        """While the server is unreachable, calls are answered one by one with the cause."""
        try:
            return Relay(await self.pool.open(self.server, self.budget), self.budget)
        except ConnectError:
            return None

    def _batcher_for(self, request: Request) -> Batcher | None:
        if self.batcher and request.method == b"POST" and not request.session:
            return self.batcher if request.path.endswith((b":predict", b"%3Apredict")) else None
        return None

    def entrances(self) -> list[Handler]:
        """For each of the server's ports, the way from a caller. Only the first has the logger."""
        if self.router:
            return [self.handle, *(partial(self.router.handle, number + 1) for number in range(len(self.other_ports)))]
        return [self.handle, *self._other_ports()]

    def ports(self) -> list[Send]:
        """For each of the server's ports, the way from this pod's router. Only the first has the batcher."""
        return [self._to_server, *self._other_ports()]

    def _other_ports(self) -> list[partial[Awaitable[Response]]]:
        return [partial(self._to_port, self.server._replace(port=port)) for port in self.other_ports]

    def _to_port(self, origin: Origin, request: Request, body: Body | None = None) -> Awaitable[Response]:
        return forward(request, self.pool, origin, body=body)

    async def _to_server(self, request: Request, body: Body) -> Response:
        if (batcher := self._batcher_for(request)) and isinstance(body, bytes):
            return await batcher.predict(request, body)
        return await forward(request, self.pool, self.server, body=body)
