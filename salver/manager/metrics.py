"""The metrics of controller-runtime and client-go, under their names, so that existing dashboards go on working."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from serving.kube.controller import Attempt, Controller, Outcome
from serving.kube.lease import Election
from serving.kube.transport import Transport
from webhooks.server import AdmissionServer
from webhooks.serving_certificate import ServingCertificate

_POWERS_OF_TEN = [10.0**exponent for exponent in range(-8, 4)]
_RECONCILE_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 60)
_RESULTS = {Outcome.SUCCESS: "success", Outcome.REQUEUE_AFTER: "requeue_after", Outcome.CONFLICT: "requeue"}


class OnScrape(Collector):
    """Metrics that are read off other objects when Prometheus asks, and cost nothing in between."""

    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect

    def collect(self) -> Iterable[Metric]:
        return self._collect()


def process_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


def measure_controllers(registry: CollectorRegistry, controllers: Sequence[Controller]) -> None:
    def counter(name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, [*labels, "controller"], registry=registry)

    def histogram(name: str, text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        return Histogram(name, text, [*labels, "controller"], buckets=buckets, registry=registry)

    totals = counter("controller_runtime_reconcile", "Reconciles, by result.", "result")
    errors = counter("controller_runtime_reconcile_errors", "Reconciles that failed.")
    kinds_of_error = {
        Outcome.TERMINAL_ERROR: counter("controller_runtime_terminal_reconcile_errors", "Failures not retried."),
        Outcome.CRASH: counter("controller_runtime_reconcile_panics", "Reconciles that crashed."),
        Outcome.TIMEOUT: counter("controller_runtime_reconcile_timeouts", "Reconciles that timed out."),
    }
    retries = counter("workqueue_retries", "Keys put back to wait.", "name")
    durations = histogram("controller_runtime_reconcile_time_seconds", "Time in a reconcile.", _RECONCILE_BUCKETS)
    waits = histogram("workqueue_queue_duration_seconds", "Time that a key waited.", _POWERS_OF_TEN, "name")
    work = histogram("workqueue_work_duration_seconds", "Time that a key was in work.", _POWERS_OF_TEN, "name")

    def observer(name: str) -> Callable[[Attempt, Outcome], None]:
        counters = {outcome: [totals.labels(_RESULTS.get(outcome, "error"), name)] for outcome in Outcome}
        for outcome, affected in counters.items():
            if outcome not in _RESULTS:
                affected.append(errors.labels(name))
            if outcome in kinds_of_error:
                affected.append(kinds_of_error[outcome].labels(name))
            if outcome not in (Outcome.SUCCESS, Outcome.TERMINAL_ERROR):
                affected.append(retries.labels(name, name))
        timers, waited = (durations.labels(name), work.labels(name, name)), waits.labels(name, name)

        def observe(attempt: Attempt, outcome: Outcome) -> None:
            for affected in counters[outcome]:
                affected.inc()
            for timer in timers:
                timer.observe(time.monotonic() - attempt.began)
            waited.observe(attempt.waited)

        return observe

    for controller in controllers:
        controller.observers.append(observer(controller.name))
    registry.register(OnScrape(lambda: _queue_metrics(controllers)))


def _queue_metrics(controllers: Sequence[Controller]) -> Iterable[Metric]:
    def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(name, text, labels=["controller", *labels])

    workers = gauge("controller_runtime_max_concurrent_reconciles", "Workers.")
    active = gauge("controller_runtime_active_workers", "Workers that are reconciling.")
    depth = gauge(
        "workqueue_depth", "Keys that wait: changes at priority 0, the first list at -100.", "name", "priority"
    )
    unfinished = gauge("workqueue_unfinished_work_seconds", "The total age of the reconciles under way.", "name")
    longest = gauge("workqueue_longest_running_processor_seconds", "The age of the oldest reconcile.", "name")
    adds = CounterMetricFamily("workqueue_adds", "Keys added.", labels=["controller", "name"])
    for controller in controllers:
        name, queue = controller.name, controller.queue
        ages = [time.monotonic() - began for began in queue.in_work.values()]
        workers.add_metric([name], controller.workers)
        active.add_metric([name], len(ages))
        depth.add_metric([name, name, "0"], len(queue.changed))
        depth.add_metric([name, name, "-100"], len(queue.routine))
        unfinished.add_metric([name, name], sum(ages))
        longest.add_metric([name, name], max(ages, default=0))
        adds.add_metric([name, name], queue.adds)
    return workers, active, depth, unfinished, longest, adds


def measure_webhooks(registry: CollectorRegistry, server: AdmissionServer) -> None:
    prefix = "controller_runtime_webhook"
    requests = Counter(f"{prefix}_requests", "Admission requests.", ["webhook", "code"], registry=registry)
    in_flight = Gauge(f"{prefix}_requests_in_flight", "Admission requests under way.", ["webhook"], registry=registry)
    latency = Histogram(
        f"{prefix}_latency_seconds", "Time to answer.", ["webhook"], buckets=_POWERS_OF_TEN, registry=registry
    )

    def prepare(path: str) -> None:
        in_flight.labels(path).set_function(lambda: server.in_flight[path])
        requests.labels(path, 200)
        requests.labels(path, 500)
        latency.labels(path)

    def observe(path: str, code: int, seconds: float) -> None:
        requests.labels(path, code).inc()
        latency.labels(path).observe(seconds)

    for path in server.routes:
        prepare(path)
    server.observers.append(observe)


def measure_clients(registry: CollectorRegistry, transports: Sequence[Transport]) -> None:
    def collect() -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "rest_client_requests", "Requests to the API server.", labels=["code", "method", "host"]
        )
        host = urlsplit(transports[0].credentials.server).netloc.rpartition("@")[2]
        for code, method in sorted({outcome for transport in transports for outcome in transport.requests}):
            requests.add_metric([code, method, host], sum(transport.requests[code, method] for transport in transports))
        yield requests

    registry.register(OnScrape(collect))


def measure_election(registry: CollectorRegistry, election: Election) -> None:
    def collect() -> Iterator[Metric]:
        status = GaugeMetricFamily("leader_election_master_status", "1 on the leader.", labels=["name"])
        status.add_metric([election.key.name], election.leading)
        slow = CounterMetricFamily("leader_election_slowpath", "Renewals that had to read the Lease.", labels=["name"])
        slow.add_metric([election.key.name], election.slow_renewals)
        yield from (status, slow)

    registry.register(OnScrape(collect))


def measure_certificate(registry: CollectorRegistry, certificate: ServingCertificate) -> None:
    def collect() -> Iterator[Metric]:
        name = "certwatcher_read_certificate"
        yield CounterMetricFamily(name, "Certificates read.", certificate.reads)
        yield CounterMetricFamily(f"{name}_errors", "Unusable certificates.", certificate.read_errors)

    registry.register(OnScrape(collect))
