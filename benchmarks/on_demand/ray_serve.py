"""The same workload on Ray Serve's multiplexing."""

import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import uvloop

from benchmarks.harness.failure import run
from benchmarks.harness.program import CHECKOUT, Program
from benchmarks.harness.tables import Figure
from benchmarks.on_demand.callers import Tally, for_seconds, send
from benchmarks.on_demand.results import Results, percent, progress
from benchmarks.on_demand.workload import REPLICAS, Baseline, Workload
from salver.local.ports import LOOPBACK, free_port
from serving.http.urls import Origin

_APPLICATION = CHECKOUT / "benchmarks" / "harness" / "ray_multiplexing.py"
_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # Under `uv run`, Ray would start its workers in Salver's environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@dataclass(frozen=True)
class Tuning:
    name: str
    max_ongoing_requests: int
    matching_seconds: float
    env: Mapping[str, str]


# HAProxy in place of Ray's own proxy matters most. Which of the rest is best varies from one run to the next.
_FASTEST = {"RAY_SERVE_ENABLE_HA_PROXY": "1", "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"}
_TUNINGS = (
    Tuning("its default proxy, 100 ongoing", 100, 1, {}),
    Tuning("HAProxy, 100 ongoing", 100, 1, _FASTEST),
    Tuning("HAProxy, 16 ongoing, 50 ms to match", 16, 0.05, _FASTEST),
)


def models_per_replica(workload: Workload, room: int) -> int:
    return max(1, round(room / REPLICAS / statistics.mean(model.memory for model in workload.models)))


@contextmanager
def ray_serve(python: str, files: Origin, capacity: int, tuning: Tuning) -> Iterator[Origin]:
    origin = Origin(LOOPBACK, free_port())
    with tempfile.TemporaryDirectory() as folder:
        ready = Path(folder, "ready")
        flags = [f"--files=http://{files}", f"--port={origin.port}", f"--ready-file={ready}", f"--replicas={REPLICAS}"]
        flags += [f"--models-per-replica={capacity}", f"--max-ongoing-requests={tuning.max_ongoing_requests}"]
        env = {**_ENVIRONMENT, **tuning.env, "RAY_TMPDIR": folder}
        env["RAY_SERVE_MULTIPLEXED_MODEL_ID_MATCHING_TIMEOUT_S"] = str(tuning.matching_seconds)
        with Program("Ray Serve", [python, "-P", str(_APPLICATION), *flags], Path(folder), env) as program:
            program.wait_until(ready.exists)
            program.wait_listening(origin.port)
            yield origin


async def load_ray(origin: Origin, workload: Workload) -> tuple[Tally, Tally]:
    requests = workload.requests()
    warm_up = await send(islice(requests, workload.warm_up), lambda: origin, workload.callers)
    return warm_up, await send(for_seconds(requests, workload.seconds), lambda: origin, workload.callers)


def measure_ray(python: str, workload: Workload, files: Origin, salver: Baseline, results: Results) -> None:
    """Each tuning gets a new Ray, and the best is compared with Salver."""
    capacity, rates = models_per_replica(workload, salver.room), []
    results.add("Ray Serve: models in each replica", Figure(capacity))
    for tuning in _TUNINGS:
        progress(f"Loading Ray Serve with {tuning.name}")
        with ray_serve(python, files, capacity, tuning) as origin:
            warm_up, tally = run(load_ray(origin, workload), uvloop.new_event_loop)
        label = f"Ray Serve with {tuning.name}"
        results.check(label, warm_up)
        results.check(label, tally)
        results.add(f"{label}: requests/s", Figure(tally.rate, "/s"))
        hit_rates = (
            (len(tally.times) - tally.marked_misses) / tally.sent,
            workload.lru_hit_rate(salver.room, tally.sent),
        )
        results.add(f"{label}: hit rate / one LRU cache's", " / ".join(map(percent, hit_rates)))
        rates.append(tally.rate)
    if best := max(rates):
        results.add("Salver's requests/s over Ray Serve's best", Figure(salver.rate / best))
