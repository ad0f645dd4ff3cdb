"""What scale to zero adds to a pod's own start, on a new local cluster with examples/scale-to-zero.yaml.

Each wake is one request through the gateway. The pod's own start lasts from the Deployment's scale-up until the pod is
Ready, both as a watch reports them. All the rest of the request's time is overhead, the prediction included.
"""

import asyncio
import sys
import time

import click

from benchmarks.harness.failure import run
from benchmarks.harness.local_cluster import LocalCluster, check_predictions, local_cluster
from benchmarks.harness.program import EXAMPLES
from benchmarks.harness.tables import spread
from benchmarks.harness.waiting import until
from serving.kube.client import Client
from serving.kube.cluster import Cluster
from serving.kube.kinds import DEPLOYMENT, POD
from serving.kube.objects import Manifest, is_ready

_REQUEST = {"instances": [[6.8, 2.8, 4.8, 1.4]]}


async def measure(local: LocalCluster, wakes: int) -> dict[str, list[float]]:
    first_seen: dict[str, float] = {}

    def on_deployment(_: Manifest | None, deployment: Manifest | None) -> None:
        if deployment and deployment["spec"]["replicas"]:
            first_seen.setdefault("scaled", time.monotonic())

    def on_pod(_: Manifest | None, pod: Manifest | None) -> None:
        if pod and is_ready(pod):
            first_seen.setdefault("ready", time.monotonic())

    overheads, starts = [], []
    async with await Client.connect(local.home.kubeconfig) as client, local.client("sleepy") as http:
        cluster = Cluster(client, namespaces=["default"])
        deployments, pods = cluster.watch(DEPLOYMENT), cluster.watch(POD)
        deployments.subscribe(on_deployment)
        pods.subscribe(on_pod)
        watching = asyncio.create_task(cluster.run())
        await cluster.wait_synced()
        for _ in range(wakes):
            await until("the service to sleep", lambda: not (pods.list() or deployments.list()[0]["spec"]["replicas"]))
            first_seen.clear()
            sent = time.monotonic()
            answer = await http.post("/v1/models/sleepy:predict", json=_REQUEST)
            answered = time.monotonic()
            check_predictions(answer.text, [1])
            await until("the pod to be Ready", lambda: "ready" in first_seen)
            before, after = first_seen["scaled"] - sent, answered - first_seen["ready"]
            start = first_seen["ready"] - first_seen["scaled"]
            progress = f"{before * 1000:4.0f} ms to scale up, {start:4.1f} s to start, {after * 1000:4.0f} ms to answer"
            print(progress, file=sys.stderr)
            overheads.append(before + after)
            starts.append(start)
        watching.cancel()
    return {"Added by waking": overheads, "The pod's own start": starts}


@click.command(help=__doc__)
@click.option("--wakes", type=click.IntRange(1), default=10, show_default=True)
def main(wakes: int) -> None:
    with local_cluster() as local:
        local.up(str(EXAMPLES / "scale-to-zero.yaml"))
        local.salver("kubectl", "annotate", "--overwrite", "isvc/sleepy", "salver.dev/idle-timeout=1s")
        print(spread(run(measure(local, wakes))))


if __name__ == "__main__":
    main()
