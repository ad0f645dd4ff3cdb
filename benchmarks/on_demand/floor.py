"""What the workload costs with no server at all, which bounds what any server can reach on this machine."""

import http.client
import json
import os
import pickle
import time
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from benchmarks.harness.tables import Figure
from benchmarks.on_demand.catalog import BODIES
from benchmarks.on_demand.ray_serve import models_per_replica
from benchmarks.on_demand.results import Results
from benchmarks.on_demand.workload import REPLICAS, Workload
from serving.http.urls import Origin


def measure_floor(workload: Workload, files: Origin, room: int, results: Results) -> None:
    """One loop that fetches, unpickles and predicts. Each core is credited with a loop of its own."""
    rows = [np.array(json.loads(body)["instances"]) for body in BODIES]
    with closing(http.client.HTTPConnection(files.host, files.port)) as store:

        @lru_cache(REPLICAS * models_per_replica(workload, room))
        def load(path: str) -> Any:
            store.request("GET", path)
            return pickle.loads(store.getresponse().read())

        requests = workload.requests()
        for _stage in ("warming up", "timed"):
            began = time.perf_counter()
            for model, body in islice(requests, workload.warm_up):
                load(model.path).predict(rows[body])
    rate = workload.warm_up / (time.perf_counter() - began) * len(os.sched_getaffinity(0))
    results.add("No server and no callers, on every core: predictions/s", Figure(rate, "/s"))
