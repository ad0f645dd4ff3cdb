"""Salver's own metrics: services, graphs and models by state, and how long a change takes to become Ready."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from serving.api.conditions import Condition
from serving.api.inference_service import is_stopped
from serving.api.status import ServingObject
from serving.kube.informer import Informer
from serving.kube.objects import AnyObject, annotations_of, labels_of, metadata_of
from serving.kube.rates import Clock
from serving.live_config import LiveConfig

RESERVED_LABELS = ("kind", "state", "le")
_STATES = ("ready", "pending", "failed", "stopped")


def label_name(label: str) -> str:
    """A Kubernetes label as Prometheus can spell it."""
    return re.sub(r"^[0-9_]+", "", re.sub(r"[^A-Za-z0-9_]", "_", label))


def state_of(obj: ServingObject) -> str:
    if is_stopped(annotations_of(obj)):
        return "stopped"
    ready = Condition.of(obj, "Ready").status
    return "ready" if ready == "True" else "failed" if ready == "False" else "pending"


def measure_config(registry: CollectorRegistry, config: LiveConfig, prefix: str) -> None:
    errors = Gauge(
        f"{prefix}configuration_errors", "Keys of inferenceservice-config that are now invalid.", registry=registry
    )
    errors.set_function(lambda: len(config.errors))


def _copied(obj: AnyObject, labels: Sequence[str]) -> list[str]:
    return [labels_of(obj).get(label, "") for label in labels]


def count_by_state(caches: Sequence[Informer[Any]], prefix: str, labels: Sequence[str]) -> Iterator[Metric]:
    names = ["kind", "state", *map(label_name, labels)]
    family = GaugeMetricFamily(f"{prefix}resources", "Services, graphs and models by state.", labels=names)
    for cache in caches:
        counts = Counter({(state, *_copied({}, labels)): 0 for state in _STATES})
        counts.update((state_of(obj), *_copied(obj, labels)) for obj in cache.list())
        for values, count in counts.items():
            family.add_metric([cache.kind.name, *values], count)
    yield family


class TimeToReady:
    """Times each new resource, and each change of a spec, that the leader sees happen."""

    def __init__(
        self,
        registry: CollectorRegistry,
        prefix: str,
        labels: Sequence[str],
        buckets: Sequence[float],
        leading: Callable[[], bool],
        clock: Clock = time.monotonic,
    ) -> None:
        self._histogram = Histogram(
            f"{prefix}time_to_ready_seconds",
            "Time from the creation or change of a resource until it is Ready.",
            ["kind", *map(label_name, labels)],
            buckets=buckets,
            registry=registry,
        )
        self._labels = labels
        self._leading = leading
        self._clock = clock
        self._changed: dict[str, float] = {}

    def follow(self, cache: Informer[Any]) -> None:
        self._histogram.labels(cache.kind.name, *_copied({}, self._labels))
        cache.subscribe(self._notice)

    def _notice(self, old: ServingObject | None, new: ServingObject | None) -> None:
        if new is None or not self._leading() or state_of(new) == "stopped":
            self._changed.pop(metadata_of(new or old or {})["uid"], None)
            return
        uid, generation = new["metadata"]["uid"], new["metadata"].get("generation")
        if old is None or old["metadata"].get("generation") != generation or state_of(old) == "stopped":
            self._changed[uid] = self._clock()
            return
        # Until the controller has seen the change, Ready still speaks of the spec before it.
        ready = state_of(new) == "ready" and new["status"].get("observedGeneration", generation) == generation
        if ready and uid in self._changed:
            seconds = self._clock() - self._changed.pop(uid)
            self._histogram.labels(new["kind"], *_copied(new, self._labels)).observe(seconds)
