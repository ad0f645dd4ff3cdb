"""The command line, and the order of the run."""

import tempfile
from pathlib import Path

import click
import uvloop

from benchmarks.harness.failure import require, run
from benchmarks.harness.file_server import file_server
from benchmarks.harness.local_cluster import local_cluster
from benchmarks.harness.peers import enter_network_namespace, parse_peer
from benchmarks.on_demand.catalog import write_models
from benchmarks.on_demand.floor import measure_floor
from benchmarks.on_demand.ray_serve import measure_ray
from benchmarks.on_demand.results import Results, progress
from benchmarks.on_demand.salver_run import measure_salver
from benchmarks.on_demand.service import MOST_ROOM, start_service
from benchmarks.on_demand.workload import Workload
from salver.local.binaries import CLUSTER


def measure(folder: Path, workload: Workload, overcommit: float, ray: str | None, results: Results) -> None:
    with file_server(folder) as files:
        with local_cluster() as cluster:
            progress("Starting a local cluster")
            start_service(cluster)
            baseline = run(measure_salver(cluster, workload, files, overcommit, results), uvloop.new_event_loop)
        if ray:
            measure_floor(workload, files, baseline.room, results)
            measure_ray(ray, workload, files, baseline, results)


@click.command(context_settings={"show_default": True})
@click.option("--models", type=click.IntRange(20), default=10_000, help="Fewer models are larger, for the same total.")
@click.option(
    "--overcommit", type=click.FloatRange(1), default=10, help="They total at least this many times the replicas' room."
)
@click.option("--seconds", type=click.IntRange(1), default=30, help="How long the steady traffic lasts.")
@click.option("--callers", type=click.IntRange(1), default=32, help="Requests under way at a time.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the models and the traffic.")
@click.option(
    "--ray",
    metavar="PYTHON",
    help="Measure Ray Serve's multiplexing too, in this Python, which needs ray[serve] and this environment's "
    "scikit-learn. Ray listens on every interface, so the whole run moves into a network namespace that has only "
    "loopback. That needs Linux, and root or user namespaces.",
)
def main(models: int, overcommit: float, seconds: int, callers: int, seed: int, ray: str | None) -> None:
    """Serve far more TrainedModels than fit in three replicas, under Zipf traffic and through a rolling update.

    It exits with 1 after any wrong answer, failed request or killed container. It needs nginx, and 4 GiB of
    temporary files.
    """
    require("nginx", "nginx-light")
    if ray:
        ray = parse_peer("Ray Serve", ray).command[0]
        CLUSTER.fetch()
        enter_network_namespace()
    results = Results()
    try:
        with tempfile.TemporaryDirectory() as folder:
            progress(f"Writing {models:,} models")
            workload = Workload(
                write_models(Path(folder), models, overcommit * MOST_ROOM, seed), seed, callers, seconds
            )
            measure(Path(folder), workload, overcommit, ray, results)
    finally:
        results.print_table()
    results.raise_faults()


if __name__ == "__main__":
    main()
