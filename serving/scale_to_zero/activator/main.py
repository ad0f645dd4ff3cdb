"""`salver activator`."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Sequence

import prometheus_client as prometheus

from serving.flags import parse_or_exit
from serving.http import lifecycle
from serving.http.errors import HttpError
from serving.http.exposition import metrics_page
from serving.http.messages import Request, Response
from serving.http.server import Server
from serving.kube.client import Client
from serving.kube.cluster import Cluster
from serving.kube.errors import KubeError
from serving.kube.objects import Key
from serving.scale_to_zero.activator.activator import Activator
from serving.scale_to_zero.activator.options import Options
from serving.scale_to_zero.activator.queue import WakeQueue
from serving.scale_to_zero.activator.service_proxy import Shared

log = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> int:
    options = parse_or_exit(Options, arguments, program="salver activator")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        lifecycle.run(_run(options))
    except (KubeError, OSError) as error:
        print(f"salver activator: {error}", file=sys.stderr)
        return 1
    return 0


async def _run(options: Options) -> None:
    stop = lifecycle.stop_signal()
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    async with await Client.connect(options.kubeconfig or None, field_manager="salver-activator") as client:
        cluster = Cluster(client, namespaces=() if "" in options.namespaces else options.namespaces)
        own_pod = Key(
            os.environ.get("POD_NAMESPACE") or client.namespace, os.environ.get("POD_NAME") or socket.gethostname()
        )
        shared = Shared(options.host, WakeQueue(options.queue_size, options.total_queue_size, registry))
        activator = Activator(cluster, own_pod, shared)
        health = _health_server(activator, shared, registry)
        await health.listen(options.host, options.port)

        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(cluster.run())
            synced, stopped = tasks.create_task(cluster.wait_synced()), tasks.create_task(stop.wait())
            await asyncio.wait((synced, stopped), return_when=asyncio.FIRST_COMPLETED)
            if not stop.is_set():
                log.info("Serving as %s", own_pod)
                await activator.serve(stop)
            watching.cancel()
            synced.cancel()
        await health.close()


def _health_server(activator: Activator, shared: Shared, registry: prometheus.CollectorRegistry) -> Server:
    async def handle(request: Request) -> Response:
        match request.path:
            case b"/healthz":
                return Response(200)
            case b"/readyz":
                return Response(200 if activator.is_ready else 503)
            case b"/metrics":
                return metrics_page("activator", shared.meter, shared.budget, registry.collect())
        raise HttpError(404, "this port serves /healthz, /readyz and /metrics")

    return Server(handle)
