"""The bounded room in which requests wait for a pod."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import prometheus_client as prometheus

from serving.http.errors import HttpError
from serving.kube.objects import Key

_LABELS = ("namespace", "service")
_WAIT_BUCKETS = (0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Unavailable(HttpError):
    """The request was sent to no pod, so the caller may safely send it again."""

    def __init__(self, message: str) -> None:
        super().__init__(503, message)


class Queue:
    def __init__(self, size: int, total_size: int, registry: prometheus.CollectorRegistry) -> None:
        self._size, self._total_size = size, total_size
        self._waiting: Counter[Key] = Counter()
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
    def place(self, service: Key) -> Iterator[None]:
        """Take a place. Raises Unavailable if there is none, or if the wait inside ends in a TimeoutError."""
        if self._waiting[service] >= self._size or self._waiting.total() >= self._total_size:
            self._refusals.labels(*service, "overflow").inc()
            raise Unavailable(f"{service} is starting, and too many requests already wait for it")
        began = monotonic()
        self._waiting[service] += 1
        try:
            with self._gauge.labels(*service).track_inprogress():
                yield
        except TimeoutError:
            self._refusals.labels(*service, "timeout").inc()
            raise Unavailable(f"no pod of {service} became ready in time; `salver why` tells the cause") from None
        finally:
            self._waiting -= Counter([service])
            self._waits.labels(*service).observe(monotonic() - began)

    def forget(self, service: Key) -> None:
        for metric in (self._gauge, self._waits, self._refusals):
            metric.remove_by_labels(dict(zip(_LABELS, service, strict=True)))
