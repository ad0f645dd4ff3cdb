"""The router's HTTP face: readiness, metrics, and the graph on every other path."""

import asyncio
from collections.abc import Awaitable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from graph.conditions.values import json_kind
from graph.router.build import Builder
from graph.router.headers import Propagation
from graph.router.limits import OPENAI_DRAIN_SECONDS
from graph.router.mesh import ENVOY_ADMIN, Mesh
from graph.router.metrics import Metrics
from graph.router.openai import endpoint as openai
from graph.router.openai import errors as openai_errors
from graph.router.openai.streams import check_stream
from graph.router.options import Options
from graph.router.results import JSON_TYPE, Call, Result, RoutingError, error_body, streamed
from graph.router.spec import TimeoutsSpec, parse_graph
from graph.router.step_keys import StepKeys
from serving.access.control import AccessControl
from serving.http import grpc
from serving.http.budget import Budget
from serving.http.chain import Chain
from serving.http.client import Client
from serving.http.codings import codings_of, decode
from serving.http.errors import HttpError
from serving.http.headers import JSON
from serving.http.messages import Handler, Request, Response
from serving.http.pool import Pool
from serving.http.server import DRAIN_SECONDS, Server
from serving.http.state import Timeouts

if TYPE_CHECKING:
    from graph.router.tracing import Tracing

# Past this size, a step that calls its answer JSON is believed: checking would cost as much as the rest of the request.
_CHECKED_SIZE = 64 * 2**10
# With the interpreter and the conditions' work, this stays under half of the shipped 1Gi. It grows with the body limit.
_BUDGET_BYTES = 352 * 2**20
_WRITE_SECONDS = 60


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
        self.budget = Budget(max(_BUDGET_BYTES, 11 * options.max_body_bytes // 2))
        self.control = AccessControl(options) if options.controls_access else None
        if self.control and options.workers > 1:
            raise ValueError("--workers: keys, limits and counts need one worker; run more replicas instead")
        handle: Handler = self.control.around(self._page_or_graph) if self.control else self._handle
        if is_openai := options.protocol == "openai":
            handle = partial(check_stream, handle)
        timeouts = _timeouts(graph.router_timeouts or TimeoutsSpec(), is_openai)
        self._error_body = openai_errors.error_body if is_openai else _error_body
        self.server, self.entrance = (
            Server(
                Chain(handle, self.metrics.requests, pages).handle,
                timeouts,
                budget=self.budget,
                error_body=self._error_body,
            )
            for pages in (self._probe if options.keys_dir else self._own_page, None)
        )
        self._keys = StepKeys(options.step_keys_dir)
        self._pool = pool or Pool()
        self._body_limit = options.max_body_bytes
        client, mesh = Client(self._pool, environment), mesh or Mesh(ENVOY_ADMIN)
        builder = Builder(graph, client, mesh, self.metrics, self._body_limit, self._keys, tracing, is_openai)
        self._root = builder.build()
        self._openai = builder.models and openai.Endpoint(builder.models, builder.evaluator)
        self._respond = openai.respond if is_openai else _respond
        self._propagation = Propagation(environment.get("PROPAGATE_HEADERS", ""))
        self._server_timing = graph.server_timing

    async def follow_files(self) -> None:
        await asyncio.gather(
            *([self.control.follow_files()] if self.control else ()),
            *([self._keys.mounted.follow()] if self._keys.mounted else ()),
        )

    async def drain(self) -> None:
        """Turn unready, and finish within the pod's grace period."""
        limit = OPENAI_DRAIN_SECONDS if self._openai else DRAIN_SECONDS
        await asyncio.gather(self.server.drain(limit=limit), self.entrance.drain(limit=limit))
        self._pool.close()

    async def _handle(self, request: Request) -> Response:
        if request.session and grpc.is_call(request):
            raise HttpError(501, "a graph takes HTTP requests, not gRPC calls")
        if self._openai and (answer := self._openai.own_answer(request)):
            return answer
        body = request.take(self._body_limit) if request.complete else await request.read(self._body_limit)
        if codings := codings_of(request.headers):
            size = len(body)
            body = await decode(body, codings, request.share, self._body_limit)
            request.share.release(size)
        headers, encoded = self._propagation.select(request.headers)
        call = Call(headers, encoded, request.share, [] if self._server_timing else None)
        if self._openai:
            body = await self._openai.read(request, body, call)
        try:
            response = self._respond(await self._root.run(call, body, True))
        except RoutingError as error:
            response = Response(error.status, JSON, self._error_body(error))
        if call.timings:
            response.headers = [*response.headers, (b"server-timing", b", ".join(call.timings))]
        return response

    def _page_or_graph(self, request: Request) -> Awaitable[Response]:
        return (self._own_page(request) or self._handle)(request)

    def _probe(self, request: Request) -> Handler | None:
        """The one page that needs no key. Under Knative, callers reach the port that is probed."""
        return self._readiness if request.path == b"/readyz" else None

    def _own_page(self, request: Request) -> Handler | None:
        if not request.target.startswith((b"/readyz", b"/metrics")):
            return None
        if request.path == b"/readyz":
            return self._readiness
        return self._metrics if request.path == b"/metrics" and request.method == b"GET" else None

    async def _readiness(self, _: Request) -> Response:
        return Response(503 if self.server.is_draining else 200)

    async def _metrics(self, _: Request) -> Response:
        # prometheus-client adds a tenth to the router's memory, which one that is never scraped need not pay.
        from graph.router.exposition import step_metrics
        from serving.http.exposition import metrics_page

        return metrics_page("router", self.metrics.requests, self.budget, step_metrics(self.metrics))


def _respond(result: Result) -> Response:
    body, declared = result.body, result.content_type
    if result.stream:
        return streamed(result, result.stream)
    claims_json = declared is not None and declared.startswith(JSON_TYPE)
    if (claims_json and len(body) > _CHECKED_SIZE) or json_kind(body):
        return Response(result.status, JSON, body)
    return Response(result.status, [(b"content-type", declared)] if declared and not claims_json else (), body)


def _error_body(error: HttpError) -> bytes:
    return error_body(str(error))


def _timeouts(spec: TimeoutsSpec, is_openai: bool) -> Timeouts:
    """No default ends a stream that flows. A language model may also be silent, while it wakes or writes."""
    read = 60 if spec.server_read is None else spec.server_read
    timeouts = Timeouts(head=read, read=read, idle=180 if spec.server_idle is None else spec.server_idle)
    if spec.server_write is not None:
        return replace(timeouts, write=spec.server_write)
    return timeouts if is_openai else replace(timeouts, write=_WRITE_SECONDS, write_renews=True)
