"""What the agent answers itself: probes, its metrics and its report on the models."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import parse_qs

import msgspec
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from serving.http.budget import Budget
from serving.http.errors import HttpError
from serving.http.exposition import metrics_page
from serving.http.headers import JSON, TEXT, first, is_forwarded
from serving.http.messages import Handler, Request, Response
from serving.http.meter import Meter
from serving.pod.agent.balancer import Balancer
from serving.pod.agent.logger.logger import PayloadLogger
from serving.pod.agent.readiness import Readiness
from serving.trained_model.agent_report import FAILURES, REPORT_PATH, State
from serving.trained_model.on_demand.replica import OwnReplica
from serving.trained_model.puller.puller import Puller

METRICS_PATH = "/salver/v1/metrics"

_OWN_PATHS = (REPORT_PATH.encode(), METRICS_PATH.encode())
_PROBERS = (b"kube-probe/", b"Knative-Activator-Probe")


@dataclass
class Pages:
    readiness: Readiness
    meter: Meter
    budget: Budget
    puller: Puller | OwnReplica | None
    logger: PayloadLogger | None
    balancer: Balancer | None = None
    draining: bool = False

    def find(self, request: Request) -> Handler | None:
        # With a logger or a batcher this port faces the gateway, whose callers are not shown the agent's own pages.
        if request.target.startswith(_OWN_PATHS) and request.method == b"GET" and not is_forwarded(request.headers):
            return self._own_page
        if (first(request.headers, b"user-agent") or b"").startswith(_PROBERS):
            return self._health
        return self._network_probe if first(request.headers, b"k-network-probe") == b"probe" else None

    async def _health(self, request: Request) -> Response:
        if self.draining:
            return Response(503, TEXT, b"shutting down")
        if first(request.headers, b"k-network-probe") != b"queue":
            return Response(400, TEXT, b"a health check needs the header K-Network-Probe: queue")
        if self.puller and self.puller.untried:
            return Response(503, TEXT, b"%d models have yet to be loaded" % self.puller.untried)
        if not await self.readiness.check():
            return Response(503, TEXT, b"the model server is not ready")
        return Response(200, TEXT, b"queue")

    async def _network_probe(self, request: Request) -> Response:
        if self.draining:
            return Response(503, TEXT, b"shutting down")
        if hash_ := first(request.headers, b"k-network-hash"):
            return Response(200, [(b"k-network-hash", hash_)])
        return Response(400, TEXT, b"a network probe needs the header K-Network-Hash")

    async def _own_page(self, request: Request) -> Response:
        if request.path == METRICS_PATH.encode():
            return metrics_page("agent", self.meter, self.budget, self._metrics())
        if request.path != REPORT_PATH.encode() or not self.puller:
            raise HttpError(404, "the agent has no such page")
        after = parse_qs(request.target.partition(b"?")[2].decode("latin-1")).get("after", [""])[0]
        if not self.draining:
            await self.puller.news.wait(after)
        return Response(200, JSON, msgspec.json.encode(self.puller.report()))

    def _metrics(self) -> Iterator[Metric]:
        if self.logger:
            records = CounterMetricFamily(
                "salver_agent_log_records", "Payload records, by outcome.", labels=["outcome"]
            )
            for outcome, count in self.logger.backlog.outcomes.items():
                records.add_metric([outcome], count)
            yield records
            yield GaugeMetricFamily("salver_agent_log_backlog_bytes", "Held for delivery.", self.logger.backlog.used)
        if isinstance(self.puller, Puller):
            counts = Counter(model.state for model in self.puller.report().models.values())
            models = GaugeMetricFamily("salver_agent_models", "Listed models, by state.", labels=["state"])
            for state in (State.LOADING, State.LOADED, *FAILURES):
                models.add_metric([state], counts[state])
            yield models
