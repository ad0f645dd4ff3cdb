"""The manager's memory before and after a cluster gains Secrets, ConfigMaps and Pods that are not Salver's."""

import asyncio

import click

from benchmarks.harness.failure import run
from benchmarks.harness.installation import salvers_own
from benchmarks.harness.manager_cluster import MANAGER_NAMESPACE, SALVER_MANAGER, ManagerCluster, manager_cluster
from benchmarks.harness.services import SERVICES_NAMESPACE, Services
from benchmarks.harness.tables import Figure, cell, table
from serving.kube.client import Client
from serving.kube.kinds import CONFIG_MAP, POD, SECRET, SERVICE_ACCOUNT
from serving.kube.objects import Kind, Manifest

_NAMESPACES = (MANAGER_NAMESPACE, SERVICES_NAMESPACE)
_BODIES: dict[Kind, Manifest] = {
    SECRET: {"stringData": {"key": "x" * 1000}},
    CONFIG_MAP: {"data": {"key": "x" * 1000}},
    POD: {"spec": {"containers": [{"name": "main", "image": "example.com/unrelated"}]}},
}


async def fill(client: Client, count: int) -> None:
    """Half share the manager's namespace, and half a service's."""
    for namespace in _NAMESPACES:  # A pod is refused without it, and no controller runs that would make it.
        await client.create(SERVICE_ACCOUNT, {"metadata": {"name": "default", "namespace": namespace}})
    todo = ((kind, index) for index in range(count) for kind in _BODIES)

    async def create_some() -> None:
        for kind, index in todo:
            metadata = {"name": f"unrelated-{index}", "namespace": _NAMESPACES[index % 2]}
            await client.create(kind, {"metadata": metadata, **_BODIES[kind]})

    await asyncio.gather(*(create_some() for _ in range(16)))


async def measure(count: int) -> dict[str, Figure]:
    async with manager_cluster(SALVER_MANAGER, salvers_own()) as cluster:
        services = Services(cluster.client)
        async with services.watching():
            await services.create(["iris"], limit=60)
        figures = {"With one service": await _memory(cluster)}
        await fill(cluster.client, count)
        figures[f"After {count:,} each of unrelated Secrets, ConfigMaps and Pods"] = await _memory(cluster)
        cluster.restart_manager()
        figures["After a restart among them"] = await _memory(cluster)
        await services.check()
    return figures


async def _memory(cluster: ManagerCluster) -> Figure:
    await cluster.settle(1)
    return Figure(cluster.manager.memory_mib(), "MiB")


@click.command(help=__doc__)
@click.option("--count", type=click.IntRange(1), default=10_000, show_default=True, help="Objects of each kind.")
def main(count: int) -> None:
    print(table(["", "Manager memory"], ([label, cell(figure)] for label, figure in run(measure(count)).items())))


if __name__ == "__main__":
    main()
