"""The activators, which start only once a service wants to scale to zero, so that other users do not wait for them."""

import asyncio
from pathlib import Path

from salver import manifests
from salver.local.bootstrap import until_answered
from serving.kube.cluster import Cluster
from serving.kube.kinds import DEPLOYMENT, SERVICE
from serving.kube.objects import Manifest
from serving.scale_to_zero.records import SleepPolicy


async def deploy_when_wanted(cluster: Cluster, kubeconfig: Path) -> None:
    wanted = asyncio.Event()
    cluster.watch(SERVICE).subscribe(lambda _old, service: wanted.set() if SleepPolicy.of(service) else None)
    await wanted.wait()
    await until_answered(lambda: cluster.client.apply(DEPLOYMENT, _deployment(kubeconfig)))


def _deployment(kubeconfig: Path) -> Manifest:
    """The one that Salver ships, but told its address and credentials, which a process cannot find for itself."""
    deployment = next(filter(DEPLOYMENT.describes, manifests.load("base/activator.yaml")))
    pod = deployment["spec"]["template"]["spec"]
    del pod["serviceAccountName"]
    (container,) = pod["containers"]
    container["command"] = ["python", "-P", "-m", *container["command"]]
    container["args"] = ["--host=$(POD_IP)", f"--kubeconfig={kubeconfig}"]
    container["env"].append({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    return deployment
