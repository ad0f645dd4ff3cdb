"""`salver logs`: the output of all containers behind a service, model or graph on the local cluster."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from contextlib import aclosing
from typing import NamedTuple, NoReturn

import click

from salver.commands.connection import run_locally
from salver.commands.options import namespace_option
from salver.commands.output import paint
from salver.errors import UserError
from salver.local.home import Home
from salver.local.resources import find, pod_label, title_of
from serving.api.conditions import Condition
from serving.diagnosis.containers import observed_containers
from serving.kube.client import Client, path_of
from serving.kube.errors import ApiError, Unreachable
from serving.kube.kinds import POD
from serving.kube.objects import Key, key_of
from serving.kube.shapes import Pod

_FOREVER = 365 * 24 * 3600


class _Run(NamedTuple):
    pod: Key
    container: str
    restarts: int


@click.command()
@click.argument("name")
@namespace_option("default")
@click.option("-c", "--container", metavar="NAME", help="Only this container, such as storage-initializer.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing, across restarts and new pods.")
@click.option("-p", "--previous", is_flag=True, help="The run before the last restart.")
@click.option("--tail", type=click.IntRange(0), metavar="LINES", help="Only the last lines of each container.")
def command(
    name: str, namespace: str | None, container: str | None, follow: bool, previous: bool, tail: int | None
) -> None:
    """Print the logs of every pod of a service or graph, or of a TrainedModel's parent.

    \b
    Example:
      salver logs iris --follow
    """
    flags = {"follow": follow, "previous": previous}
    params = {flag: "true" for flag, on in flags.items() if on} | ({} if tail is None else {"tailLines": str(tail)})

    async def show(client: Client) -> None:
        resource = await find(client, namespace or client.namespace, name)
        selector = "=".join(pod_label(resource))

        async def runs() -> list[_Run]:
            pods = await client.list(POD, key_of(resource).namespace, selector)
            return [run for pod in pods for run in _runs(pod, previous) if container in (None, run.container)]

        if follow:
            await _follow(runs, lambda run: _print(client, run, params))
        if not (found := await runs()):
            cause = Condition.of(resource, "Ready").message
            which = f"container {container}" if container else "container"
            raise UserError(
                f"{title_of(resource)} has no {which} that has {'been restarted' if previous else 'run'}. {cause}"
            )
        for run in found:
            await _print(client, run, params)

    run_locally(Home.current(), show)


async def _follow(
    runs: Callable[[], Awaitable[list[_Run]]], show: Callable[[_Run], Coroutine[None, None, None]]
) -> NoReturn:
    """Ends only by an error, such as that of a reader who has closed the pipe."""
    following: dict[_Run, asyncio.Task[None]] = {}
    while True:
        for run in await runs():
            if run not in following:
                following[run] = asyncio.create_task(show(run))
        await asyncio.sleep(1)
        for error in [task.exception() for task in following.values() if task.done()]:
            if error and not isinstance(error, Unreachable):  # The next listing shows whether the server has gone.
                raise error


def _runs(pod: Pod, previous: bool) -> Iterator[_Run]:
    for container in observed_containers(pod):
        if container.status.get("lastState") or ("waiting" not in container.status["state"] and not previous):
            yield _Run(key_of(pod), container.name, container.status["restartCount"])


async def _print(client: Client, run: _Run, params: dict[str, str]) -> None:
    prefix = paint(f"[{run.pod.name}/{run.container}] ", "cyan")
    try:
        async with aclosing(_lines(client, run, params)) as batches:
            async for lines in batches:
                click.echo("".join(f"{prefix}{line.decode(errors='replace')}\n" for line in lines), nl=False)
    except ApiError as error:
        click.echo(f"{prefix}{error}", err=True)


async def _lines(client: Client, run: _Run, params: dict[str, str]) -> AsyncGenerator[list[bytes], None]:
    """Printing happens outside the request, which would take a closed pipe for a failure of the API server."""
    path, params = path_of(POD, *run.pod, "log"), params | {"container": run.container}
    unfinished = b""
    async with client.transport.open("GET", path, params, timeout=_FOREVER) as response:
        async for chunk in response.content.iter_any():
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            yield lines
    if unfinished:
        yield [unfinished]
