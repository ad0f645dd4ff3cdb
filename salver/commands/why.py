"""`salver why`"""

import sys
from contextlib import redirect_stderr
from io import StringIO

import click
from click.shell_completion import CompletionItem

from salver.commands.connection import Connection, cluster_options
from salver.commands.options import namespace_option, output_option
from salver.commands.output import echo_json, errors_exit_with_2
from salver.local.resources import find, list_all
from salver.why.chain import Chain, State
from salver.why.explain import explain
from salver.why.fetch import gather_facts
from salver.why.text import format_chain
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.objects import key_of


def _complete_name(context: click.Context, parameter: click.Parameter, incomplete: str) -> list[CompletionItem]:
    async def resources(client: Client) -> list[ServingObject]:
        return await list_all(client, context.params.get("namespace") or client.namespace)

    connection = Connection(context.params.get("kubeconfig"), context.params.get("context"))
    try:
        with redirect_stderr(StringIO()):  # A remark would land in the middle of the user's command line.
            found = connection.or_local().run(resources)
    except click.ClickException:
        return []
    kinds = {key_of(each).name: each["kind"] for each in found}
    return [CompletionItem(name, help=kind) for name, kind in kinds.items() if name.startswith(incomplete)]


@click.command()
@click.argument("name", metavar="[KIND/]NAME", shell_complete=_complete_name)
@namespace_option()
@output_option()
@cluster_options
def command(name: str, namespace: str | None, output: str, connection: Connection) -> None:
    """Explain why a service, model or graph is not Ready.

    It follows the resource from its runtime to its route, and prints the first broken link with the evidence and the
    fix. KIND is isvc, tm or ig, and is needed only if two kinds share the name.

    The exit status is 0 if it is Ready and no link is broken, 1 if not, and 2 if that could not be found out.

    It uses the local cluster if that is running, unless --context, --kubeconfig or $KUBECONFIG chooses another.

    \b
    Example:
      salver why iris -n team
    """

    async def investigate(client: Client) -> Chain:
        return explain(await gather_facts(client, await find(client, namespace or client.namespace, name)))

    with errors_exit_with_2():
        chain = connection.or_local().run(investigate)
    if output == "json":
        echo_json(chain.to_json())
    else:
        click.echo(format_chain(chain, terminal=sys.stdout.isatty()))
    raise SystemExit(0 if chain.ready and all(link.state is not State.BROKEN for link in chain.links) else 1)
