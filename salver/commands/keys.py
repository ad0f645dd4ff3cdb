"""`salver keys`: who may call a service or graph."""

import re
from collections.abc import Sequence

import click

from graph.api import INFERENCE_GRAPH
from salver.callers import FIELD_MANAGER, Callers, add_key, check_caller, new_key, read_callers, remove_keys
from salver.commands.connection import Connection, cluster_options
from salver.commands.options import Command, namespace_option, output_option
from salver.commands.output import echo_json, format_table
from salver.errors import UserError
from salver.local.endpoint import find_host
from salver.local.resources import find, title_of
from serving.access.keys import GRAPH_PREFIX
from serving.api.access import AUTH_SECRET, secret_name
from serving.kube.client import Client
from serving.kube.errors import Forbidden
from serving.kube.objects import Key, Manifest, annotations_of
from serving.wording import counted


def _secret_options(command: Command) -> Command:
    secret = click.option("--secret", metavar="SECRET", help="In place of NAME, as when the service is yet to be made.")
    return secret(namespace_option()(output_option()(cluster_options(command))))


@click.group("keys")
def command() -> None:
    """Manage the keys of a service or graph that has the annotation salver.dev/auth-secret.

    NAME is a service, model or graph; a model has its parent's keys. A change restarts nothing. It reaches the pods
    within about 10 s, and holds for everything that names the same Secret.

    It uses the local cluster if that is running, unless --context, --kubeconfig or $KUBECONFIG chooses another.

    \b
    Example:
      export SALVER_KEY=$(salver keys create iris alice)
      salver keys list iris
      salver keys revoke iris alice
    """


@command.command()
@click.argument("words", metavar="NAME CALLER", nargs=-1)
@click.option("--graph", metavar="GRAPH", help="In place of CALLER: let this graph call it. No key is printed.")
@click.option("--rotate", is_flag=True, help="Add a key for a caller who has one. Both work until `revoke --old`.")
@_secret_options
def create(
    words: Sequence[str],
    graph: str | None,
    rotate: bool,
    secret: str | None,
    namespace: str | None,
    output: str,
    connection: Connection,
) -> None:
    """Make a random key for a caller, and the Secret if need be. Only the key goes to standard output.

    \b
    Examples:
      KEY=$(salver keys create iris alice)
      KEY=$(salver keys create --secret iris-keys alice)
      salver keys create iris --graph pipeline
    """
    name, caller = _name_and_caller(words, secret, graph)
    if graph is None:
        check_caller(caller)
    key = new_key()

    async def work(client: Client) -> tuple[Key, Callers]:
        target = await _secret_of(client, namespace, name, secret)
        if graph and (warning := await _grant_warning(client, Key(target.namespace, graph))):
            click.echo(f"Warning: {warning}", err=True)
        return target, await add_key(client, target, caller, key, rotate=rotate)

    target, callers = connection.or_local().run(work, field_manager=FIELD_MANAGER)
    if output == "json":
        echo_json(_place(target) | {"caller": caller, "keys": len(callers[caller])} | ({} if graph else {"key": key}))
        return
    remarks = [
        f"Added a key for {caller} to Secret {target}.",
        "The graph's router reads it from there." if graph else "Salver shows it only this once.",
        *(["Older keys work until `salver keys revoke --old`."] if rotate else []),
    ]
    click.echo(" ".join(remarks), err=True)
    if not graph:
        click.echo(key)


@command.command("list")
@click.argument("name", required=False)
@_secret_options
def list_(name: str | None, secret: str | None, namespace: str | None, output: str, connection: Connection) -> None:
    """Show the callers, and how many keys each has. It never shows a key.

    \b
    Example:
      salver keys list iris
    """
    if (name is None) == (secret is None):
        raise click.UsageError("Give either NAME or --secret.")

    async def work(client: Client) -> tuple[Key, Callers]:
        target = await _secret_of(client, namespace, name or "", secret)
        return target, await read_callers(client, target)

    target, callers = connection.or_local().run(work)
    counts = [(caller, len(callers[caller])) for caller in sorted(callers)]
    if output == "json":
        echo_json(_place(target) | {"callers": [{"caller": caller, "keys": keys} for caller, keys in counts]})
    elif counts:
        click.echo(format_table([("CALLER", "KEYS"), *((caller, str(keys)) for caller, keys in counts)]))
    else:
        click.echo(f"Secret {target} has no callers; `salver keys create` adds one.", err=True)


@command.command()
@click.argument("words", metavar="NAME CALLER", nargs=-1)
@click.option("--graph", metavar="GRAPH", help="In place of CALLER: the graph that was granted a key.")
@click.option("--old", is_flag=True, help="Keep the newest key, to end a rotation.")
@_secret_options
def revoke(
    words: Sequence[str],
    graph: str | None,
    old: bool,
    secret: str | None,
    namespace: str | None,
    output: str,
    connection: Connection,
) -> None:
    """Remove a caller, or only its older keys.

    \b
    Example:
      salver keys revoke iris alice --old
    """
    name, caller = _name_and_caller(words, secret, graph)

    async def work(client: Client) -> tuple[Key, int, Callers]:
        target = await _secret_of(client, namespace, name, secret)
        return target, *await remove_keys(client, target, caller, keep_newest=old)

    target, revoked, callers = connection.or_local().run(work, field_manager=FIELD_MANAGER)
    if output == "json":
        echo_json(_place(target) | {"caller": caller, "revoked": revoked, "keys": len(callers.get(caller, ()))})
    else:
        click.echo(f"Revoked {counted(revoked, 'old key' if old else 'key')} of {caller} in Secret {target}.")
    if not any(callers.values()):
        click.echo("Warning: no key is left, so whatever names this Secret serves nobody and is not Ready.", err=True)


def _name_and_caller(words: Sequence[str], secret: str | None, graph: str | None) -> tuple[str, str]:
    """The name is empty if --secret stands in for it."""
    wanted = [word for word, stand_in in (("NAME", secret), ("CALLER", graph)) if stand_in is None]
    if len(words) != len(wanted):
        expected = " and ".join(wanted) or "no argument"
        raise click.UsageError(f"Expected {expected}. --secret takes the place of NAME, and --graph that of CALLER.")
    if graph is not None and not re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", graph):
        raise click.BadParameter("a graph's name has lower-case letters, digits and -.", param_hint="--graph")
    return words[0] if secret is None else "", words[-1] if graph is None else GRAPH_PREFIX + graph


async def _secret_of(client: Client, namespace: str | None, name: str, secret: str | None) -> Key:
    namespace, source = namespace or client.namespace, "--secret"
    if secret is None:
        resource = await find(client, namespace, name)
        if (host := await find_host(client, resource)) is None:
            raise UserError(f"{title_of(resource)} has its parent's keys, and the parent does not exist.")
        if (secret := annotations_of(host).get(AUTH_SECRET)) is None:
            raise UserError(
                f"{title_of(host)} asks for no key: it has no annotation {AUTH_SECRET}. Make its callers' keys with "
                f"`salver keys create --secret SECRET CALLER`, then annotate it with {AUTH_SECRET}=SECRET."
            )
        source = f"{AUTH_SECRET} of {title_of(host)}"
    try:
        secret_name(secret)
    except ValueError as error:
        raise UserError(f"{source}: {error}.") from error
    return Key(namespace, secret)


async def _grant_warning(client: Client, key: Key) -> str | None:
    consequence = "whoever can reach the graph can call this model through it."
    try:
        graph = await client.get(INFERENCE_GRAPH, key)
    except Forbidden:
        return f"you may not read InferenceGraph {key}. Unless it has {AUTH_SECRET}, {consequence}"
    if graph is None:
        return f"there is no InferenceGraph {key} yet. Unless it is made with {AUTH_SECRET}, {consequence}"
    if AUTH_SECRET not in annotations_of(graph):
        return f"InferenceGraph {key} has no keys of its own ({AUTH_SECRET}), so {consequence}"
    return None


def _place(secret: Key) -> Manifest:
    return {"namespace": secret.namespace, "secret": secret.name}
