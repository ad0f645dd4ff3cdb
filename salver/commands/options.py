"""kubectl's habits, for the commands that share them. `--kubeconfig` and `--context` are in `connection`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click

from salver.errors import UserError
from salver.files.documents import Document, read_documents
from serving.yaml.position import FileError

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

_FILE = click.Path(allow_dash=True, readable=False)
"""Completes file names in a shell, and leaves their errors to the reader."""


def file_options(command: Command, *, required: bool = True) -> Command:
    """Adds the parameters `files` and `recursive`. Files come after `-f`, or by themselves."""

    @click.option("-f", "--filename", multiple=True, type=_FILE, help="A file, a folder, or - for standard input.")
    @click.option("-R", "--recursive", is_flag=True, help="Also read the folders inside a folder.")
    @click.argument("arguments", metavar="[FILE]...", nargs=-1, type=_FILE)
    @functools.wraps(command)
    def with_files(filename: tuple[str, ...], arguments: tuple[str, ...], **others: Any) -> None:
        if required and not (filename or arguments):
            raise click.UsageError("Name a file, a folder, or - for standard input, with -f.")
        command(files=filename + arguments, **others)

    return with_files


def with_option(use: str = "Default: the ConfigMap and runtimes of a fresh install.") -> Decorator:
    """Adds the parameter `existing`, through which the offline commands learn about a cluster."""
    what = "Objects that the cluster already has, such as its inferenceservice-config and its runtimes."
    return click.option("--with", "existing", multiple=True, type=_FILE, help=f"{what} {use}")


def read_files(names: Iterable[str], *, recursive: bool) -> list[Document]:
    """Ends the command with one line if a file cannot be read."""
    try:
        return read_documents(names, recursive=recursive)
    except FileError as error:
        raise UserError(str(error)) from error


def namespace_option(default: str = "the kubeconfig's") -> Decorator:
    """Adds the parameter `namespace`, which is None unless it is given. `default` is for the help text."""
    return click.option("-n", "--namespace", metavar="NAME", help=f"The namespace. Default: {default}.")


def output_option(*formats: str) -> Decorator:
    """Adds the parameter `output`. The first of the formats is the default; without any, text and json."""
    formats = formats or ("text", "json")
    return click.option("-o", "--output", type=click.Choice(formats), default=formats[0], help="The output format.")
