"""`salver install`"""

from collections import Counter
from typing import Any

import click

from configmap.decoding import CONFIG_MAP_NAME
from salver.commands.connection import Connection, cluster_options
from salver.files.writing import to_yaml
from salver.install.installation import FIELD_MANAGER, Installation, carry_out, prepare, wait_until_serving
from salver.install.options import matching, namespace_option, timeout_option
from salver.install.waiting import Deadline
from serving.kube.client import Client
from serving.wording import counted


@click.command()
@namespace_option
@click.option(
    "--registry",
    metavar="PREFIX",
    callback=matching(r"[\w.-]+(:\d+)?(/[a-z0-9][a-z0-9._-]*)*", "a prefix such as registry.example.org/salver"),
    help="Where the images are: PREFIX/manager, PREFIX/agent, ... Default: as installed, or else `salver`.",
)
@click.option(
    "--tag",
    metavar="TAG",
    callback=matching(r"\w[\w.-]{0,127}", "an image tag"),
    help="The images' tag. Default: this program's version.",
)
@click.option(
    "--single-namespace/--all-namespaces",
    default=None,
    help="Serve models only in the manager's namespace, with no rights in others. Default: as installed, or else all.",
)
@click.option("--restricted", is_flag=True, help="Harden routers and injected containers for that Pod Security level.")
@click.option("--istio-gateway", is_flag=True, help="Create the Istio Gateway that routes are attached to.")
@click.option(
    "--update-runtimes",
    is_flag=True,
    help="Also apply the stock runtimes and point the ConfigMap at these images. This restarts models and routers.",
)
@click.option("--dry-run", is_flag=True, help="Print the objects as YAML, fitted to this cluster, and change nothing.")
@click.option("--wait/--no-wait", default=True, help="Wait until the new manager leads and answers. On by default.")
@timeout_option
@cluster_options
def command(connection: Connection, dry_run: bool, wait: bool, timeout: int, **flags: Any) -> None:
    """Install or upgrade Salver, or put it in KServe's place. No model restarts.

    An existing ConfigMap and existing runtimes are kept. Over KServe, run `salver migrate` first.

    \b
    Example:
      salver install --registry registry.example.org/salver
    """

    async def install(client: Client) -> None:
        installation = await prepare(client, flags)
        if dry_run:
            _print_objects(installation)
            return
        _announce(installation, client.server)
        deadline = Deadline(timeout)
        await carry_out(client, installation, deadline)
        click.echo(f"Applied {len(installation.apply)} objects.")
        if wait:
            await wait_until_serving(client, installation.apply, deadline)
            click.echo("Salver is ready.")
        if installation.over_kserve:
            click.echo("To return to KServe: salver migrate --back")

    connection.run(install, field_manager=FIELD_MANAGER)


def _announce(installation: Installation, server: str) -> None:
    options = installation.options
    action = (
        "Replacing KServe with" if installation.over_kserve else "Updating to" if installation.manager else "Installing"
    )
    scope = " only" if options.single_namespace else ""
    click.echo(f"{action} {options.registry}/manager:{options.tag} in namespace {options.namespace}{scope} of {server}")
    if kept := Counter(obj["kind"] for obj in installation.kept if obj["kind"] != "Namespace"):
        click.echo("Keeping " + ", ".join(counted(count, kind) for kind, count in kept.items()) + ".")
    if installation.config_edits:
        click.echo(f"Changing {', '.join(installation.config_edits)} in {CONFIG_MAP_NAME}.")


def _print_objects(installation: Installation) -> None:
    click.echo(to_yaml(installation.apply), nl=False)
    for key, text in installation.config_edits.items():
        click.echo(f"Not shown: key {key} of {CONFIG_MAP_NAME} would become {text}", err=True)
