"""`salver rollout`: follow, promote or abort a canary, or undo a promotion."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable

import click

from salver import rollouts
from salver.commands.connection import Connection, cluster_options
from salver.commands.options import Command, namespace_option, output_option
from salver.commands.output import echo_json, paint
from salver.errors import UserError
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.objects import Key

_Verdict = Callable[[Client, ServingObject], Awaitable[list[str]]]

_EXIT_CODES = {"Complete": 0, "Aborted": 1, "InProgress": 3}
_MANAGER_SECONDS = 15
_COLOURS = {"Complete": "green", "Aborted": "red", "InProgress": "yellow"}


def _service_options(command: Command) -> Command:
    return click.argument("name")(namespace_option()(cluster_options(output_option()(command))))


@click.group("rollout")
def command() -> None:
    """Follow, promote, abort or undo the rollout of an InferenceService in Standard mode.

    \b
    Example:
      salver rollout status iris
      salver rollout promote iris
    """


@command.command()
@_service_options
@click.option("--wait", type=click.FloatRange(min=0), default=0, metavar="SECONDS", help="Wait for it to end.")
def status(name: str, namespace: str | None, connection: Connection, output: str, wait: float) -> None:
    """Show the revisions and their shares of the traffic.

    Exits 0 if the rollout is complete, 1 if it was aborted or rolled back, and 3 if it is under way.

    \b
    Example:
      salver rollout status iris --wait 600
    """

    async def follow(client: Client) -> rollouts.RolloutState:
        deadline = time.monotonic() + wait
        while True:
            state = rollouts.rollout_state(await _service(client, name, namespace))
            if state.phase != "InProgress" or time.monotonic() >= deadline:
                return state
            await asyncio.sleep(0.5)

    state = connection.or_local_if_unconfigured().run(follow)
    if output == "json":
        echo_json(dataclasses.asdict(state))
    else:
        click.echo(f"{paint(state.phase, _COLOURS[state.phase], bold=True)}: {state.message}")
        for share in state.traffic:
            click.echo(f"  {share.percent:3}%  {share.role:6}  {share.revision}")
    raise SystemExit(_EXIT_CODES[state.phase])


@command.command()
@_service_options
def promote(name: str, namespace: str | None, connection: Connection, output: str) -> None:
    """Give the new revision all the traffic, as soon as it is Ready. This also lifts an abort or an undo.

    \b
    Example:
      salver rollout promote iris
    """
    _decide(rollouts.promote, "promoted", name, namespace, connection, output)


@command.command()
@_service_options
def abort(name: str, namespace: str | None, connection: Connection, output: str) -> None:
    """Send all the traffic to the last good revision. Applying the same manifest again does not undo this.

    \b
    Example:
      salver rollout abort iris
    """
    _decide(rollouts.abort, "aborted", name, namespace, connection, output)


@command.command()
@_service_options
@click.option(
    "--component",
    "components",
    type=click.Choice(["predictor", "transformer", "explainer"]),
    multiple=True,
    help="The one to take back, if several have an earlier revision. May be repeated.",
)
@click.option("--wait", type=click.FloatRange(min=0), default=0, metavar="SECONDS", help="Wait for the earlier pods.")
def undo(
    name: str, namespace: str | None, connection: Connection, output: str, components: tuple[str, ...], wait: float
) -> None:
    """Go back to the previous good revision, after a promotion or an update.

    The InferenceService is not edited, and applying the same manifest again does not bring the new revision back.

    \b
    Example:
      salver rollout undo iris --wait 120
    """

    async def work(client: Client) -> list[str]:
        returns = await rollouts.undo(client, await _service(client, name, namespace), components)
        deadline = time.monotonic() + (wait or _MANAGER_SECONDS)
        for way in returns:
            while obstacle := await rollouts.undo_obstacle(
                client, await _service(client, name, namespace), way, pods=bool(wait)
            ):
                if time.monotonic() >= deadline:
                    raise UserError(f"The undo is recorded, but {obstacle}. See `salver why {name}`.")
                await asyncio.sleep(0.1)
        return [way.revision for way in returns]

    revisions = connection.or_local_if_unconfigured().run(work, field_manager=rollouts.FIELD_MANAGER)
    if output == "json":
        echo_json({"restored": revisions})
    else:
        click.echo(f"{'Back on' if wait else 'Going back to'} {', '.join(revisions)}.")
        click.echo("Put it back in the manifest too: the next change to the pods starts the spec's model.", err=True)


def _decide(
    verdict: _Verdict, done: str, name: str, namespace: str | None, connection: Connection, output: str
) -> None:
    async def work(client: Client) -> list[str]:
        return await verdict(client, await _service(client, name, namespace))

    revisions = connection.or_local_if_unconfigured().run(work, field_manager=rollouts.FIELD_MANAGER)
    if output == "json":
        echo_json({done: revisions})
    else:
        click.echo(f"{done.capitalize()} {', '.join(revisions)}.")


async def _service(client: Client, name: str, namespace: str | None) -> ServingObject:
    key = Key(namespace or client.namespace, name)
    if (service := await client.get(INFERENCE_SERVICE, key)) is None:
        raise UserError(f"There is no InferenceService {name} in the namespace {key.namespace}.")
    return service
