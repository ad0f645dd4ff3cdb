"""`salver kubectl`: kubectl, for people who have none."""

import os

import click

from salver.local.binaries import CLUSTER
from salver.local.home import Home
from salver.local.lifecycle import wait_until_running


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Run kubectl against the local cluster, leaving your own kubeconfig alone.

    \b
    Example:
      salver kubectl get inferenceservices
    """
    home = Home.current()
    wait_until_running(home)
    kubectl = CLUSTER.fetch() / "kubectl"
    own_files = {"KUBECONFIG": str(home.kubeconfig), "KUBECACHEDIR": str(home.run / "kubectl")}
    os.execve(kubectl, [kubectl.name, *arguments], os.environ | own_files)
