"""What a burst of InferenceServices costs a manager and its API server."""

import math
import statistics
import sys
from pathlib import Path

import click

from benchmarks.harness.failure import run
from benchmarks.harness.installation import Installation, read_stock, salvers_own
from benchmarks.harness.manager_cluster import SALVER_MANAGER, manager_cluster
from benchmarks.harness.peers import Contender, isolate, peer_option
from benchmarks.harness.services import Services
from benchmarks.harness.tables import Figure, comparison
from salver.local.binaries import CLUSTER

_SINGLES = 7


async def measure(contender: Contender, installation: Installation, count: int, limit: float) -> dict[str, Figure]:
    print(f"Measuring {contender.name}", file=sys.stderr)
    async with manager_cluster(contender, installation) as cluster:
        manager, services = cluster.manager, Services(cluster.client)
        async with services.watching():
            singles = [await services.create([f"single-{number}"], min(limit, 60)) for number in range(_SINGLES)]
            await cluster.settle(1)
            idle_memory, cpu, server_cpu = manager.memory_mib(), manager.cpu_seconds(), cluster.api_server.cpu_seconds()
            burst = await services.create([f"model-{number}" for number in range(count)], limit)
            calls = await cluster.settle()
            figures = {
                "All Ready": Figure(burst.seconds, "s"),
                "One service alone": Figure(statistics.median(single.seconds for single in singles), "s"),
                "A create call, p99": Figure(sorted(burst.create_seconds)[math.ceil(count * 0.99) - 1], "s"),
                "API calls for each service": Figure(calls.total / count),
                "API writes for each service": Figure(calls.writes / count),
                "Manager CPU": Figure(manager.cpu_seconds() - cpu, "s"),
                "API server CPU": Figure(cluster.api_server.cpu_seconds() - server_cpu, "s"),
                "Manager memory, idle": Figure(idle_memory, "MiB"),
                "Manager memory, loaded": Figure(manager.memory_mib(), "MiB"),
            }
        cluster.restart_manager()
        calls = await cluster.settle()
        await services.check()
    return figures | {
        "API calls after a restart": Figure(calls.total),
        "API writes after a restart": Figure(calls.writes),
    }


@click.command()
@click.option("--count", type=click.IntRange(1), default=1000, show_default=True, help="Services in the burst.")
@click.option("--limit", default=1500.0, show_default=True, help="Seconds to wait for them all to be Ready.")
@click.option(
    "--stock",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Install KServe's CRDs, webhook configurations, ConfigMap and runtimes in place of Salver's. Give a KServe "
    "checkout, a folder of manifests, or a release's kserve.yaml and kserve-cluster-resources.yaml, each with --stock.",
)
@peer_option
def main(count: int, limit: float, stock: tuple[Path, ...], peers: list[Contender]) -> None:
    """Create many InferenceServices at once, and measure the time, API calls, CPU and memory until all are Ready.

    Each manager gets a new etcd and kube-apiserver. A peer must take the flags of KServe's manager.

    \b
    Example:
      python -m benchmarks.manager --stock ../kserve --peer KServe ./kserve-manager
    """
    CLUSTER.fetch()
    isolate(peers)
    installation = read_stock(stock) if stock else salvers_own()
    contenders = [SALVER_MANAGER, *peers]
    results = [run(measure(contender, installation, count, limit)) for contender in contenders]
    rows = {label: [result[label] for result in results] for label in results[0]}
    print(comparison([contender.name for contender in contenders], rows, f"{count:,} services"))


if __name__ == "__main__":
    main()
