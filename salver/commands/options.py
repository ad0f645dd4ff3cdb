"""kubectl's habits, for the commands that share them. `--kubeconfig` and `--context` are in `salver.connection`."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from salver.connection import Command
from salver.files.documents import Document, read_documents
from salver.local.home import Home
from serving.yaml.position import FileError

FILE = click.Path(allow_dash=True, readable=False)
"""Completes file names in a shell, and leaves their errors to the reader."""


def file_options(command: Command) -> Command:
    """Adds the parameters `filenames`, `arguments` and `recursive`: files come after `-f`, or by themselves."""
    options = (
        click.argument("arguments", metavar="[FILE]...", nargs=-1, type=FILE),
        click.option("-R", "--recursive", is_flag=True, help="Also read the folders inside a folder."),
        click.option(
            "-f", "--filename", "filenames", multiple=True, type=FILE, help="A file, a folder, or - for standard input."
        ),
    )
    for option in options:
        command = option(command)
    return command


def named_files(filenames: Iterable[str], arguments: Iterable[str]) -> list[str]:
    if names := [*filenames, *arguments]:
        return names
    raise click.UsageError("Name a file, a folder, or - for standard input, with -f.")


def read_files(names: Iterable[str], *, recursive: bool) -> list[Document]:
    """Ends the command with one line if a file cannot be read."""
    try:
        return read_documents(names, recursive=recursive)
    except FileError as error:
        raise click.ClickException(str(error)) from error


def namespace_option(default: str = "the kubeconfig's") -> Callable[[Command], Command]:
    """Adds the parameter `namespace`, which is None unless it is given. `default` is for the help text."""
    return click.option("-n", "--namespace", metavar="NAME", help=f"The namespace. Default: {default}.")


def kubeconfig_or_local(kubeconfig: str | None, context: str | None) -> str | None:
    """For commands that only read: the running local cluster, unless a flag or $KUBECONFIG chooses another."""
    if kubeconfig or context or os.environ.get("KUBECONFIG") or not (home := Home.current()).is_running():
        return kubeconfig
    click.echo("Using the local cluster. Choose another with --context, --kubeconfig or $KUBECONFIG.", err=True)
    return str(home.kubeconfig)


def output_option(*formats: str) -> Callable[[Command], Command]:
    """Adds the parameter `output`. The first of the formats is the default; without any, text and json."""
    formats = formats or ("text", "json")
    return click.option("-o", "--output", type=click.Choice(formats), default=formats[0], help="The output format.")


@contextmanager
def errors_exit_with_2() -> Iterator[None]:
    """For commands whose exit status 1 is an answer, and not a failure."""
    try:
        yield
    except click.ClickException as error:
        error.show()
        raise SystemExit(2) from error


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, ensure_ascii=False))


def paint(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """Honours NO_COLOR. `click.echo` drops the colour too when the output is not a terminal."""
    return text if os.environ.get("NO_COLOR") else click.style(text, fg=colour, bold=bold or None)
