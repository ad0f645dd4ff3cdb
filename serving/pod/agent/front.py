"""What happens to a request: probes and the agent's own pages first, then the logger, the batcher and the proxy."""

from collections import Counter
from collections.abc import AsyncIterable, Iterator
from dataclasses import dataclass
from urllib.parse import parse_qs

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from serving.http.errors import HttpError
from serving.http.messages import Request, Response, first
from serving.http.pool import Pool
from serving.http.proxy import body_of, forward
from serving.http.server import JSON
from serving.http.urls import Origin
from serving.pod.agent.batcher import Batcher
from serving.pod.agent.logger.logger import PayloadLogger, copy_request, copy_response
from serving.pod.agent.readiness import Readiness
from serving.trained_model.agent_report import REPORT_PATH, State
from serving.trained_model.puller.puller import Puller

METRICS_PATH = "/salver/v1/metrics"

_OWN_PATHS = (REPORT_PATH.encode(), METRICS_PATH.encode())
_PROBERS = (b"kube-probe/", b"Knative-Activator-Probe")
_TEXT = ((b"content-type", b"text/plain; charset=utf-8"),)


@dataclass
class Front:
    pool: Pool
    server: Origin
    readiness: Readiness
    puller: Puller | None
    logger: PayloadLogger | None
    batcher: Batcher | None
    draining: bool = False

    async def handle(self, request: Request) -> Response:
        headers = request.headers
        if request.target.startswith(_OWN_PATHS) and request.method == b"GET" and not _is_forwarded(request):
            return await self._own_page(request)
        probe = first(headers, b"k-network-probe")
        if (first(headers, b"user-agent") or b"").startswith(_PROBERS):
            return await self._health(probe)
        if probe == b"probe":
            return self._network_probe(request)
        if self.logger:
            return await self._serve_and_log(request, self.logger)
        return await self._serve(request, await self._body(request))

    def _batcher_for(self, request: Request) -> Batcher | None:
        return self.batcher if self.batcher and request.path.endswith((b":predict", b"%3Apredict")) else None

    async def _body(self, request: Request) -> bytes | AsyncIterable[bytes]:
        return await (request.read() if self._batcher_for(request) else body_of(request))

    async def _serve(self, request: Request, body: bytes | AsyncIterable[bytes]) -> Response:
        if (batcher := self._batcher_for(request)) and isinstance(body, bytes):
            return await batcher.predict(request.path, body)
        return await forward(request, self.pool, self.server, body=body)

    async def _serve_and_log(self, request: Request, logger: PayloadLogger) -> Response:
        exchange = logger.begin(request.headers)
        body = await self._body(request)
        asked = logger.capture(exchange, "request", request.headers)
        try:
            response = await self._serve(request, copy_request(body, asked) if asked else body)
        except BaseException:
            if asked:
                asked.discard()
            raise
        if asked and not isinstance(body, bytes):
            # The upload may outlast the head of the response, but not its end.
            response.add_done_callback(asked.discard)
        if response.status == 200 and (answered := logger.capture(exchange, "response", response.headers)):
            copy_response(response, answered)
        return response

    async def _health(self, probe: bytes | None) -> Response:
        if self.draining:
            return Response(503, _TEXT, b"shutting down")
        if probe != b"queue":
            return Response(400, _TEXT, b"a health check needs the header K-Network-Probe: queue")
        if self.puller and self.puller.untried:
            return Response(503, _TEXT, b"%d models have yet to be loaded" % self.puller.untried)
        if not await self.readiness.check():
            return Response(503, _TEXT, b"the model server is not ready")
        return Response(200, _TEXT, b"queue")

    def _network_probe(self, request: Request) -> Response:
        if self.draining:
            return Response(503, _TEXT, b"shutting down")
        if hash_ := first(request.headers, b"k-network-hash"):
            return Response(200, [(b"k-network-hash", hash_)])
        return Response(400, _TEXT, b"a network probe needs the header K-Network-Hash")

    async def _own_page(self, request: Request) -> Response:
        if request.path == METRICS_PATH.encode():
            return Response(200, [(b"content-type", CONTENT_TYPE_LATEST.encode())], generate_latest(self))
        if request.path != REPORT_PATH.encode() or not self.puller:
            raise HttpError(404, "the agent has no such page")
        after = parse_qs(request.target.partition(b"?")[2].decode("latin-1")).get("after", [""])[0]
        if not self.draining:
            await self.puller.wait_for_change(after)
        return Response(200, JSON, msgspec.json.encode(self.puller.report()))

    def collect(self) -> Iterator[Metric]:
        if self.logger:
            records = CounterMetricFamily(
                "salver_agent_log_records", "Payload records, by outcome.", labels=["outcome"]
            )
            for outcome, count in self.logger.backlog.outcomes.items():
                records.add_metric([outcome], count)
            yield records
            yield GaugeMetricFamily("salver_agent_log_backlog_bytes", "Loaded for delivery.", self.logger.backlog.used)
        if self.puller:
            counts = Counter(model.state for model in self.puller.report().models.values())
            models = GaugeMetricFamily("salver_agent_models", "Listed models, by state.", labels=["state"])
            for state in State:
                models.add_metric([state], counts[state])
            yield models


def _is_forwarded(request: Request) -> bool:
    """With a logger or a batcher this port faces the gateway, whose callers are not shown the agent's own pages."""
    return any(name in (b"x-forwarded-for", b"forwarded") for name, _ in request.headers)
