"""The histograms that KServe's servers have, for each model."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import REGISTRY
from prometheus_client.core import HistogramMetricFamily, Metric

_STAGES = {
    "preprocess": "Decoding a request.",
    "predict": "Waiting for the model, and its call.",
    "postprocess": "Encoding the answer.",
}
_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0)

Counts = list[list[float]]
"""For each stage, the count in each bucket and then the sum. A Histogram of prometheus-client costs ten times more."""


class Timings:
    def __init__(self) -> None:
        self.created = time.time()
        self.counts: Counts = [[0.0] * (len(_BOUNDS) + 2) for _ in _STAGES]

    def observe(self, decoding: float, predicting: float, encoding: float) -> None:
        before, during, after = self.counts
        before[bisect_left(_BOUNDS, decoding)] += 1.0
        before[-1] += decoding
        during[bisect_left(_BOUNDS, predicting)] += 1.0
        during[-1] += predicting
        after[bisect_left(_BOUNDS, encoding)] += 1.0
        after[-1] += encoding


def families(models: Mapping[str, Counts], created: Mapping[str, float]) -> Iterator[Metric]:
    """With those of the process, and any that a model's own code keeps."""
    for number, (stage, meaning) in enumerate(_STAGES.items()):
        family = HistogramMetricFamily(f"request_{stage}_seconds", meaning, labels=["model_name"])
        for name, counts in models.items():
            *buckets, seconds = counts[number]
            family.add_metric(
                [name], list(zip(map(str, (*_BOUNDS, "+Inf")), accumulate(buckets), strict=True)), seconds
            )
            family.add_sample(f"{family.name}_created", {"model_name": name}, created.get(name, 0))
        yield family
    yield HistogramMetricFamily("request_explain_seconds", "This server explains nothing.", labels=["model_name"])
    # A model that imports the kserve SDK registers empty ones of the same names.
    yield from (family for family in REGISTRY.collect() if not family.name.startswith(_OWN_PREFIXES))


_OWN_PREFIXES = tuple(f"request_{stage}_seconds" for stage in (*_STAGES, "explain"))
