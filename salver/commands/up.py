"""`salver up`: from a model's file, or from YAML, to a model that answers, on this machine."""

import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import cast

import click

from configmap.quantity import parse_quantity
from salver.commands.connection import run_locally
from salver.commands.model_options import model_options
from salver.commands.options import file_options, namespace_option
from salver.errors import UserError
from salver.files.documents import Document
from salver.from_model.arguments import Choices, read_arguments
from salver.from_model.replacing import refuse_to_drop_settings
from salver.local import lifecycle
from salver.local.applying import apply_all
from salver.local.binaries import CLUSTER
from salver.local.endpoint import curl_line, locate
from salver.local.home import Home
from salver.local.host_commands import commands_in
from salver.local.local_paths import localize
from salver.local.node.capacity import set_capacity
from salver.local.node.environments import interpreter_in
from salver.local.node.errors import CannotPull
from salver.local.resources import KINDS, list_all, title_of
from salver.local.sample_request import sample_request
from salver.local.waiting import NotReady, wait_until_ready
from serving.api.inference_service import is_stopped
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.objects import annotations_of, key_of

_PACKAGED_EXAMPLES = Path(__file__).parents[1] / "_examples"
_MOST_SHOWN = 12
_AMOUNT = re.compile(r"[\d,.]+( MB|%)")
_AMOUNT_SECONDS = 3


def _capacity(_context: click.Context, _parameter: click.Parameter, text: str | None) -> dict[str, str]:
    capacity = {}
    for item in text.split(",") if text else ():
        resource, _, amount = item.strip().partition("=")
        try:
            parse_quantity(amount)
        except ValueError:
            raise click.BadParameter(f"{item!r} is not RESOURCE=QUANTITY, such as memory=16Gi") from None
        capacity[resource] = amount
    return capacity


def _python(_context: click.Context, _parameter: click.Parameter, path: str | None) -> Path | None:
    try:
        return interpreter_in(path).absolute() if path else None
    except CannotPull as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@partial(file_options, required=False)
@namespace_option("default")
@model_options
@click.option("-y", "--yes", is_flag=True, help="Run the commands in the files without asking.")
@click.option("--port", type=click.IntRange(1, 65535), help="The gateway's. Default: as last time, or 8080, if free.")
@click.option("--python", metavar="PATH", callback=_python, help="Load these models in your own Python environment.")
@click.option("--capacity", metavar="LIST", callback=_capacity, help="What the node offers: cpu=8,nvidia.com/gpu=1.")
@click.option("--timeout", default=900.0, metavar="SECONDS", help="How long to wait for Ready. Default: 900.")
def command(
    files: Sequence[str],
    recursive: bool,
    namespace: str | None,
    choices: Choices,
    yes: bool,
    port: int | None,
    python: Path | None,
    capacity: dict[str, str],
    timeout: float,
) -> None:
    """Start the local cluster if need be, serve the models or apply the manifests, and wait until they answer.

    A FILE is a model's file or folder, or a storage URI. Or it is YAML or JSON, a folder of such files, or - for
    standard input. With none, it waits for everything that the cluster already has. The cluster keeps running until
    `salver down`.

    \b
    Example:
      salver up churn.joblib
      salver up examples/iris.yaml
    """
    home = Home.current()
    arguments = read_arguments(list(map(_or_packaged, files)), choices, recursive=recursive)
    documents = arguments.documents
    if not yes:
        _confirm([line for document in documents for line in commands_in(document)])

    def localized() -> list[Document]:
        settings = home.settings()
        return [localize(document, settings, python) for document in documents]

    async def deploy(client: Client, show: Callable[[str], None]) -> list[str]:
        await set_capacity(client, capacity)
        if choices.name is None:
            await refuse_to_drop_settings(client, arguments.models, namespace or client.namespace)
        applied = await apply_all(client, localized(), namespace or client.namespace)
        resources = [cast(ServingObject, obj) for obj in applied if any(kind.describes(obj) for kind in KINDS)]
        try:
            resources = await wait_until_ready(
                client, home, resources if documents else await list_all(client), timeout, show
            )
        except NotReady as error:
            raise UserError(await _diagnose(client, home, error)) from error
        described = [await _describe(client, home, resource) for resource in resources[:_MOST_SHOWN]]
        rest = len(resources) - _MOST_SHOWN
        return described + ([f"{rest} more are Ready; `salver status` lists them.\n"] if rest > 0 else [])

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    home.create()
    checked = localized()  # A wrong path should not cost the start of a cluster.
    if not (CLUSTER.cached or python):
        from salver.local.prefetch import prefetch

        prefetch(checked)
    was_running = home.is_running()
    try:
        with _progress_line() as show:
            _start(home, port, show)
            paragraphs = run_locally(home, lambda client: deploy(client, show))
    except KeyboardInterrupt:
        _interrupted(home, was_running)
    click.echo("\n".join([*(paragraphs or ["The local cluster is running.\n"]), _export_line(home)]))


def _or_packaged(name: str) -> str:
    """Outside a checkout, `examples/iris.yaml` is the copy that came in the wheel."""
    packaged = _PACKAGED_EXAMPLES / name.removeprefix("examples/")
    return str(packaged) if name.startswith("examples/") and not Path(name).exists() and packaged.exists() else name


def _confirm(commands: Sequence[str]) -> None:
    if not commands:
        return
    click.echo("These commands will run on this machine as you, outside any container:", err=True)
    click.echo("".join(f"  {line}\n" for line in commands), err=True)
    if sys.stdin.closed or not sys.stdin.isatty():
        raise UserError("there is no terminal to ask on. Pass --yes to run them.")
    click.confirm("Run them?", abort=True, err=True)


@contextmanager
def _progress_line() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a step on standard error: by a spinner on a terminal, or else as a line each."""
    if not sys.stderr.isatty():
        yield _line_for_each_step()
        return

    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as spinner:
        yield lru_cache(maxsize=1)(lambda step: spinner.update(Text(step)))


def _line_for_each_step() -> Callable[[str], None]:
    """A step in which only the megabytes change gets a line every few seconds."""
    last, shown_at = "", 0.0

    def show(step: str) -> None:
        nonlocal last, shown_at
        is_same_step = _AMOUNT.sub("", step) == _AMOUNT.sub("", last)
        if step != last and not (is_same_step and time.monotonic() - shown_at < _AMOUNT_SECONDS):
            click.echo(step, err=True)
            last, shown_at = step, time.monotonic()

    return show


def _start(home: Home, port: int | None, show: Callable[[str], None]) -> None:
    if not CLUSTER.cached:
        show("Fetching Kubernetes, etcd and Traefik from conda-forge (about 250 MB, once)")
    CLUSTER.fetch()
    lifecycle.start(home, port)
    lifecycle.wait_until_running(home, show)


def _interrupted(home: Home, was_running: bool) -> None:
    """Leave the machine as it was found."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if was_running:
        click.echo("Interrupted. The cluster was already running, and still is; `salver down` stops it.", err=True)
    else:
        lifecycle.stop(home)
        click.echo("Interrupted. The cluster has been stopped.", err=True)
    sys.exit(128 + signal.SIGINT)


async def _describe(client: Client, home: Home, resource: ServingObject) -> str:
    if is_stopped(annotations_of(resource)):
        return f"{title_of(resource)} is stopped.\n"
    if (endpoint := await locate(client, resource, home)) is None:
        return f"{title_of(resource)} is Ready. It has no route through the gateway.\n"
    host = f" (Host: {endpoint.host})" if endpoint.host else ""
    curl = curl_line(resource, endpoint, await sample_request(client, resource, endpoint), home.run)
    return f"{title_of(resource)} is Ready at {endpoint.url}{host}\n\n  {curl}\n"


async def _diagnose(client: Client, home: Home, error: NotReady) -> str:
    from salver.why.explain import explain
    from salver.why.fetch import gather_facts
    from salver.why.text import format_chain

    chain = explain(await gather_facts(client, error.resource))
    _, _, links = format_chain(chain, terminal=False).partition("\n")
    namespace, name = key_of(error.resource)
    target = name + (f" -n {namespace}" if namespace != "default" else "")
    closing = f"The cluster is still running: `salver logs {target}` shows more, and `salver down` stops it."
    return f"{error.message}\n{links}\n\n{closing}\n{_export_line(home)}"


def _export_line(home: Home) -> str:
    return f"export KUBECONFIG={shlex.quote(str(home.kubeconfig))}"
