"""The activator's queue, in which requests wait for a pod, and its metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import prometheus_client as prometheus

from serving.http.errors import Unavailable
from serving.http.queue import Queue, QueueFull
from serving.kube.objects import Key

_LABELS = ("namespace", "service")
_WAIT_BUCKETS = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class WakeQueue(Queue[Key]):
    def __init__(self, size: int, total_size: int, registry: prometheus.CollectorRegistry) -> None:
        super().__init__(size, total_size)
        self._gauge = prometheus.Gauge(
            "salver_activator_waiting_requests", "Requests that wait for a pod.", _LABELS, registry=registry
        )
        self._waits = prometheus.Histogram(
            "salver_activator_wait_seconds", "How long they waited.", _LABELS, buckets=_WAIT_BUCKETS, registry=registry
        )
        self._refusals = prometheus.Counter(
            "salver_activator_refused", "Requests answered with 503.", (*_LABELS, "reason"), registry=registry
        )

    @contextmanager
    def place(self, name: Key) -> Iterator[None]:
        """Take a place. Raises Unavailable if there is none, or if the wait inside ends in a TimeoutError."""
        began = monotonic()
        try:
            with super().place(name), self._gauge.labels(*name).track_inprogress():
                try:
                    yield
                finally:
                    self._waits.labels(*name).observe(monotonic() - began)
        except QueueFull:
            self._refusals.labels(*name, "overflow").inc()
            raise Unavailable(f"{name} is starting, and too many requests already wait for it") from None
        except TimeoutError:
            self._refusals.labels(*name, "timeout").inc()
            raise Unavailable(f"no pod of {name} became ready in time; `salver why` tells the cause") from None

    def forget(self, service: Key) -> None:
        for metric in (self._gauge, self._waits, self._refusals):
            metric.remove_by_labels(dict(zip(_LABELS, service, strict=True)))
