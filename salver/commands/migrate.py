"""`salver migrate`"""

import sys
from functools import partial

import click

from salver.commands.connection import Connection, cluster_options
from salver.commands.options import output_option
from salver.commands.output import echo_json, errors_exit_with_2
from salver.install import revert
from salver.install.installation import FIELD_MANAGER
from salver.install.options import confirm, namespace_option, timeout_option, yes_option
from salver.install.report import build_report
from salver.install.waiting import Deadline
from serving.kube.client import Client


@click.command()
@namespace_option
@output_option()
@click.option("--back", is_flag=True, help="Return to KServe. This changes the cluster, after showing how and asking.")
@yes_option
@timeout_option
@cluster_options
def command(connection: Connection, namespace: str | None, output: str, back: bool, yes: bool, timeout: int) -> None:
    """Report what Salver would change in a cluster that runs KServe, and the steps of the switch. It only reads.

    Exits with 0 if no pod would restart, no mode change and no route become public; 1 if any would, or if something
    would fail; and 2 on an error.

    With --back, it promotes running canaries, wakes sleeping services, removes Salver's own routes, and puts back
    the manager that `salver install` replaced.

    \b
    Examples:
      salver migrate -o json
      salver migrate --back
    """

    async def go_back(client: Client) -> None:
        plan = await revert.prepare(client, namespace)
        click.echo(f"Returning to KServe in namespace {plan.namespace} of {client.server}")
        click.echo("\n".join(plan.lines()))
        confirm("Go back?", yes=yes)
        await revert.carry_out(client, plan, Deadline(timeout))

    if back and output == "json":
        raise click.UsageError("--back has no JSON output")
    with errors_exit_with_2():
        if back:
            connection.run(go_back, field_manager=FIELD_MANAGER)
            return
        report = connection.run(partial(build_report, namespace=namespace))
    if output == "json":
        echo_json(report.to_json())
    else:
        click.echo("\n".join(report.lines()))
    sys.exit(1 if report.needs_review else 0)
