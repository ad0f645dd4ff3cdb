"""`salver uninstall`"""

import click

from salver.commands.connection import Connection, cluster_options
from salver.errors import UserError
from salver.install import discovery
from salver.install.backup import read_backup
from salver.install.bundle import MANAGER, describe
from salver.install.installation import FIELD_MANAGER
from salver.install.options import confirm, namespace_option, timeout_option, yes_option
from salver.install.removal import find_control_plane, remove
from salver.install.scaled_to_zero import everything_awake
from salver.install.waiting import Deadline
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.client import Client
from serving.kube.kinds import DEPLOYMENT
from serving.kube.objects import Key
from serving.wording import counted

_AFTERWARDS = """\
{services} will stay, and the pods go on serving. But with no manager, a pod that is replaced gets no model,
and deleting a service or a TrainedModel waits until you remove its finalizer."""


@click.command()
@namespace_option
@yes_option
@timeout_option
@cluster_options
def command(connection: Connection, namespace: str | None, yes: bool, timeout: int) -> None:
    """Remove the manager, the activator, their webhooks and their roles.

    Users' resources and their pods stay, and so do the CRDs, the namespace, the ConfigMap and the runtimes.
    Services that are scaled to zero are woken first.

    \b
    Example:
      salver uninstall --context staging
    """

    async def uninstall(client: Client) -> None:
        home = namespace or await discovery.find_namespace(client)
        manager = await client.get(DEPLOYMENT, Key(home, MANAGER)) if home else None
        if manager and not discovery.is_salver(manager):
            raise UserError(f"the manager in namespace {home} is KServe's; `salver migrate --back` tidies up there")
        if home and (actual := await discovery.running_elsewhere(client, home)):
            raise UserError(f"{actual}, not in {home}")
        objects = await find_control_plane(client, home) if home else []
        if not home or not objects:
            click.echo("Salver is not installed.")
            return

        click.echo(f"This removes Salver from namespace {home} of {client.server}.")
        if services := await discovery.list_if_served(client, INFERENCE_SERVICE):
            click.echo(_AFTERWARDS.format(services=counted(len(services), "InferenceService")))
        if await read_backup(client, home):
            click.echo("It does not bring KServe back; `salver migrate --back` does.")
        confirm("Uninstall?", yes=yes)
        async with everything_awake(client, home, Deadline(timeout)):
            await remove(client, objects)
        for obj in objects:
            click.echo(f"Deleted {describe(obj)}")

    connection.run(uninstall, field_manager=FIELD_MANAGER)
