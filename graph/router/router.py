"""The router's HTTP face: readiness, metrics, and the graph on every other path."""

from collections.abc import Mapping
from time import perf_counter
from typing import TYPE_CHECKING

from graph.conditions.values import json_kind
from graph.router.build import Builder
from graph.router.headers import Propagation
from graph.router.mesh import ENVOY_ADMIN, Mesh
from graph.router.metrics import CANCELLED, Metrics
from graph.router.options import Options
from graph.router.results import JSON_TYPE, Call, Result, error_body
from graph.router.spec import TimeoutsSpec, parse_graph
from serving.http.client import Client
from serving.http.errors import HttpError
from serving.http.messages import Request, Response
from serving.http.pool import Pool
from serving.http.responder import Timeouts
from serving.http.server import JSON, Server

if TYPE_CHECKING:
    from graph.router.tracing import Tracing

# Past this size, a step that calls its answer JSON is believed: checking would cost as much as the rest of the request.
_CHECKED_SIZE = 64 * 2**10


class Router:
    """Making one raises GraphError if the graph cannot be served, and needs no event loop."""

    def __init__(
        self,
        options: Options,
        environment: Mapping[str, str],
        *,
        tracing: "Tracing | None" = None,
        pool: Pool | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        graph = parse_graph(options.graph_json)
        self.metrics = Metrics(options.workers)
        self.server = Server(self._handle, _timeouts(graph.router_timeouts or TimeoutsSpec()), on_error=_error_response)
        self._pool = pool or Pool()
        self._body_limit = options.max_body_bytes
        self._root = Builder(
            graph, Client(self._pool, environment), mesh or Mesh(ENVOY_ADMIN), self.metrics, self._body_limit, tracing
        ).build()
        self._propagation = Propagation(environment.get("PROPAGATE_HEADERS", ""))
        self._server_timing = graph.server_timing
        self._ready = True

    async def drain(self) -> None:
        """Turn unready, and finish within Kubernetes' default grace period of 30 s."""
        self._ready = False
        await self.server.drain()
        self._pool.close()

    async def _handle(self, request: Request) -> Response:
        if request.target.startswith((b"/readyz", b"/metrics")) and (response := self._own_page(request)):
            return response
        started, outcome = perf_counter(), CANCELLED
        headers, encoded = self._propagation.select(request.headers)
        call = Call(headers, encoded, [] if self._server_timing else None)
        try:
            body = request.take(self._body_limit) if request.complete else await request.read(self._body_limit)
            response = _respond(await self._root.run(call, body, True))
            outcome = response.status // 100
        except HttpError as error:
            response, outcome = _error_response(error), error.status // 100
        finally:
            self.metrics.requests.observe(outcome, perf_counter() - started)
        if call.timings:
            response.headers = [*response.headers, (b"server-timing", b", ".join(call.timings))]
        return response

    def _own_page(self, request: Request) -> Response | None:
        if request.path == b"/readyz":
            return Response(200 if self._ready else 503)
        if request.path == b"/metrics" and request.method == b"GET":
            # prometheus-client adds a tenth to the router's memory, which one that is never scraped need not pay.
            from graph.router.exposition import metrics_page

            return metrics_page(self.metrics)
        return None


def _respond(result: Result) -> Response:
    body, declared = result.body, result.content_type
    if stream := result.stream:
        # The last header keeps nginx, and so ingress-nginx, from gathering the chunks.
        headers = [(b"content-type", declared or b""), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        return Response(result.status, headers, stream, stream.length, stream.close)
    claims_json = declared is not None and declared.startswith(JSON_TYPE)
    if (claims_json and len(body) > _CHECKED_SIZE) or json_kind(body):
        return Response(result.status, JSON, body)
    return Response(result.status, [(b"content-type", declared)] if declared and not claims_json else (), body)


def _error_response(error: HttpError) -> Response:
    return Response(error.status, JSON, error_body(str(error)))


def _timeouts(spec: TimeoutsSpec) -> Timeouts:
    read = 60 if spec.server_read is None else spec.server_read
    write = 60 if spec.server_write is None else spec.server_write
    return Timeouts(head=read, read=read, write=write, idle=180 if spec.server_idle is None else spec.server_idle)
