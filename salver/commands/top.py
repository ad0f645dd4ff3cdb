"""`salver top`"""

import asyncio
import contextlib
import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import get_args

import aiohttp
import click
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from salver.commands.connection import Connection, cluster_options
from salver.commands.options import namespace_option, output_option
from salver.local.endpoint import find_host
from salver.local.resources import find, pod_label, title_of
from salver.top.rates import Split
from salver.top.sampling import TURN_ON, Sampler, Samples
from salver.top.screen import Screen
from serving.api.access import access_mode
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.errors import KubeError
from serving.kube.objects import key_of
from serving.trained_model.api import TRAINED_MODEL
from serving.wording import printable

_UNWRAPPED = 20_000

_TakeSamples = Callable[[], Awaitable[Samples]]


def _interval(_context: click.Context, _parameter: click.Parameter, seconds: float) -> float:
    if not 0.1 <= seconds <= 3600:  # click's own range lets `nan` through.
        raise click.BadParameter("it must be from 0.1 to 3600.")
    return seconds


@click.command()
@click.argument("name", metavar="[[KIND/]NAME]", required=False)
@namespace_option()
@click.option("-A", "--all-namespaces", is_flag=True, help="Show every namespace.")
@click.option("--by", type=click.Choice(get_args(Split)), help="Give each one a row of its own.")
@click.option(
    "--interval", default=2.0, callback=_interval, metavar="SECONDS", help="What a sample covers. Default: 2."
)
@click.option("--once", is_flag=True, help="Print one sample and exit, as when the output is JSON or no terminal.")
@output_option()
@cluster_options
def command(
    name: str | None,
    namespace: str | None,
    all_namespaces: bool,
    by: Split | None,
    interval: float,
    once: bool,
    output: str,
    connection: Connection,
) -> None:
    """Show the requests, errors and latency of services and graphs, straight from their pods.

    It shows those that have salver.dev/metrics: "true", keys, a rate limit, models on demand or Salver's autoscaler.
    5XX, 4XX and REFUSED are requests a second, and TOTAL counts since the pods started. One sample exits with 1 if
    there are pods and none can be read.

    A service that loads models on demand also gets a row for each pod, with its hits, misses, load time and evictions.
    For one of its TrainedModels, the rows say where that model is.

    It uses the local cluster if that is running, unless --context, --kubeconfig or $KUBECONFIG chooses another.

    \b
    Example:
      salver top iris --by caller
    """
    if name and all_namespaces:
        raise click.UsageError("NAME is in one namespace; give that with -n, and leave out -A.")

    async def run(client: Client) -> bool:
        where = None if all_namespaces else namespace or client.namespace
        resource = await find(client, where, name) if where and name else None
        model = key_of(resource).name if resource and TRAINED_MODEL.describes(resource) else None
        screen = Screen(by, model, all_namespaces, await _why_empty(client, where, resource))
        async with aiohttp.ClientSession() as session:
            sample = partial(Sampler(client, session).sample, where, pod_label(resource) if resource else None, model)
            if once or output == "json" or not sys.stdout.isatty():
                return await _print_once(sample, screen, interval, output)
            return await _follow(sample, screen, interval)

    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(0 if connection.or_local().run(run) else 1)


async def _print_once(sample: _TakeSamples, screen: Screen, interval: float, output: str) -> bool:
    earlier = later = await sample()
    if earlier.counts.read:
        await asyncio.sleep(interval)
        later = await sample()
    if output == "json":
        # In ASCII, so that no control character in a name reaches a terminal.
        click.echo(json.dumps(screen.to_json(earlier, later), indent=2))
    else:
        console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
        console.print(screen.tables(earlier, later, console.width))
    for note in screen.notes(later):
        click.echo(note, err=True)
    return bool(later.counts.read or not later.counts.unread)


async def _follow(sample: _TakeSamples, screen: Screen, interval: float) -> bool:
    """Until Ctrl-C."""
    earlier, console = await sample(), Console()
    with Live(Text(f"Counting for {interval:g} s. Ctrl-C stops."), console=console, auto_refresh=False) as live:
        while True:
            await asyncio.sleep(interval)
            try:
                later = await sample()
            except KubeError as error:
                live.update(Text(printable(f"Trying again: {error}"), "red"), refresh=True)
                continue
            # The notes come first, since the foot of a long table is cut off.
            notes = (Text(note, "yellow") for note in screen.notes(later))
            live.update(Group(*notes, screen.tables(earlier, later, console.width)), refresh=True)
            earlier = later


async def _why_empty(client: Client, namespace: str | None, resource: ServingObject | None) -> str:
    if resource is None:
        where = f"namespace {namespace}" if namespace else "any namespace"
        return f"No running pod in {where} counts requests. Give a service or graph {TURN_ON}"
    host = await find_host(client, resource)
    if host and not access_mode(host):
        return f"{title_of(host)} does not count requests. Give it {TURN_ON}"
    return f"{title_of(resource)} has no running pod that counts requests. It may be asleep, stopped or starting."
