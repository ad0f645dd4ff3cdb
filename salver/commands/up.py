"""`salver up`: from a model's file, or from YAML, to a model that answers, on this machine."""

import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click

from configmap.quantity import parse_quantity
from salver.commands.connection import run_locally
from salver.commands.model_options import model_options
from salver.commands.options import file_options, namespace_option
from salver.commands.progress_line import progress_line
from salver.commands.up_outcome import describe_failure, describe_ready
from salver.errors import UserError
from salver.files.documents import Document
from salver.files.sources import STDIN
from salver.from_model.arguments import Arguments, Choices, read_arguments
from salver.from_model.replacing import refuse_to_drop_settings, unchanged_uris
from salver.local import lifecycle
from salver.local.binaries import CLUSTER
from salver.local.deploying import deploy
from salver.local.home import Home
from salver.local.host_commands import commands_in
from salver.local.local_paths import localize
from salver.local.node.capacity import set_capacity
from salver.local.node.environments import interpreter_in
from salver.local.node.errors import CannotPull
from salver.local.resources import list_all, title_of
from salver.local.waiting import NotReady, wait_until_ready
from serving.kube.client import Client
from serving.kube.errors import KubeError
from serving.wording import some_of

_PACKAGED_EXAMPLES = Path(__file__).parents[1] / "_examples"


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
@click.option("-w", "--watch", is_flag=True, help="Do it again whenever a manifest, a model or their code is saved.")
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
    watch: bool,
    port: int | None,
    python: Path | None,
    capacity: dict[str, str],
    timeout: float,
) -> None:
    """Start the local cluster if need be, serve the models or apply the manifests, and wait until they answer.

    A FILE is a model's file or folder, or a storage URI. Or it is YAML or JSON, a folder of such files, or - for
    standard input. With none, it waits for everything that the cluster already has. Pods whose code, ConfigMaps or
    Secrets were edited are restarted. The cluster keeps running until `salver down`.

    \b
    Example:
      salver up churn.joblib
      salver up examples/iris.yaml
    """
    if watch and STDIN in files:
        raise click.UsageError("--watch needs files, and cannot read standard input again.")
    home = Home.current()
    up = _Up(home, list(map(_or_packaged, files)), recursive, namespace, choices, python, capacity, timeout)
    approvals = _Approvals(is_asking=not yes)
    arguments = approvals.check(up.read())

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's background job starts with it ignored.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    home.create()
    checked = up.localized(arguments)  # A wrong path should not cost the start of a cluster.
    if not (CLUSTER.cached or python):
        from salver.local.prefetch import prefetch

        prefetch(checked)
    was_running = home.is_running()
    try:
        with progress_line() as show:
            _start(home, port, show)
        if watch:
            _watch(up, approvals)
        else:
            run_locally(home, partial(up.deploy, arguments))
    except KeyboardInterrupt:
        _interrupted(home, was_running)


@dataclass(frozen=True)
class _Up:
    home: Home
    files: Sequence[str]
    recursive: bool
    namespace: str | None
    choices: Choices
    python: Path | None
    capacity: dict[str, str]
    timeout: float

    def read(self) -> Arguments:
        return read_arguments(self.files, self.choices, recursive=self.recursive)

    def localized(self, arguments: Arguments) -> list[Document]:
        settings = self.home.settings()
        return [localize(document, settings, self.python) for document in arguments.documents]

    async def deploy(self, arguments: Arguments, client: Client) -> None:
        namespace = self.namespace or client.namespace
        with progress_line() as show:
            await set_capacity(client, self.capacity)
            if self.choices.name is None:
                await refuse_to_drop_settings(client, arguments.models, namespace)
            notes = await unchanged_uris(client, arguments.models, namespace)
            resources = await deploy(client, self.home, self.localized(arguments), namespace, show)
            try:
                resources = await wait_until_ready(client, self.home, resources, self.timeout, show)
            except NotReady as error:
                raise UserError(await describe_failure(client, self.home, error)) from error
            outcome = await describe_ready(client, self.home, resources)
        click.echo(outcome)
        for note in notes:
            click.echo(note, err=True)


@dataclass
class _Approvals:
    """Asks once for each command, wherever in the files it may move to."""

    is_asking: bool
    _approved: set[str] = field(default_factory=set)

    def check(self, arguments: Arguments) -> Arguments:
        found = (each for document in arguments.documents for each in commands_in(document))
        if self.is_asking and (new := [each for each in found if each.text not in self._approved]):
            click.echo("These commands will run on this machine as you, outside any container:", err=True)
            click.echo("".join(f"  {each.position}: {each.text}\n" for each in new), err=True)
            if sys.stdin.closed or not sys.stdin.isatty():
                raise UserError("there is no terminal to ask on. Pass --yes to run them.")
            if not click.confirm("Run them?", err=True):
                raise UserError("nothing was applied, since the commands may not run.")
            self._approved |= {each.text for each in new}
        return arguments


def _watch(up: _Up, approvals: _Approvals) -> None:
    """Until Ctrl-C, or until the cluster stops. Whatever else goes wrong, the next save may put right."""
    from salver.local.watching import Watch

    async def attempt(arguments: Arguments | None, client: Client) -> None:
        try:
            if arguments:
                await up.deploy(arguments, client)
        except (UserError, KubeError) as error:
            lifecycle.require_alive(up.home)
            UserError(str(error)).show()
        click.echo("\nWatching for edits. Ctrl-C ends the watch.", err=True)

    watch = Watch(up.home, up.files, lambda: up.read().documents, up.namespace, recursive=up.recursive)
    try:
        while True:
            run_locally(up.home, watch.begin_round)
            arguments = None
            try:
                arguments = approvals.check(up.read())
            except UserError as error:
                error.show()
            run_locally(up.home, partial(watch.until_edited, partial(attempt, arguments)))
            click.echo(f"\nEdited at {time.strftime('%H:%M:%S')}.", err=True)
    except (KeyboardInterrupt, click.Abort):
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        running = some_of(list(map(title_of, run_locally(up.home, list_all)))) or "no service"
        click.echo(f"\nStopped watching. The cluster still runs, with {running}; `salver down` stops it.", err=True)
        sys.exit(128 + signal.SIGINT)


def _or_packaged(name: str) -> str:
    """Outside a checkout, `examples/iris.yaml` is the copy that came in the wheel."""
    packaged = _PACKAGED_EXAMPLES / name.removeprefix("examples/")
    return str(packaged) if name.startswith("examples/") and not Path(name).exists() and packaged.exists() else name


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
