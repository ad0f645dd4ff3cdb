"""`salver cache`: the models that local clusters have downloaded and kept."""

import datetime
from contextlib import suppress

import click

from salver.commands.options import output_option
from salver.commands.output import echo_json, format_table
from salver.errors import UserError
from salver.local.cache import models_folder
from serving.kube.objects import Manifest, format_time
from serving.redaction import redact
from serving.storage.cache import Entry, entries_in
from serving.storage.progress import bytes_under
from serving.wording import in_megabytes, printable


@click.group(invoke_without_command=True)
@output_option()
@click.pass_context
def command(context: click.Context, output: str) -> None:
    """List or clear the models that the local cluster has downloaded. On its own, it lists them.

    \b
    Example:
      salver cache
    """
    if context.invoked_subcommand is None:
        context.invoke(list_, output=output)


@command.command("list")
@output_option()
def list_(output: str) -> None:
    """Show each model's URI, size and last use.

    \b
    Example:
      salver cache list -o json
    """
    folder, models = models_folder(), []
    for entry in entries_in(folder):
        with suppress(FileNotFoundError):  # A newer version is taking its place.
            models.append(_describe(entry))
    models.sort(key=lambda model: model["uri"])
    if output == "json":
        echo_json({"folder": str(folder), "models": models})
    elif models:
        click.echo(format_table([("URI", "SIZE", "LAST USED"), *map(_row, models)]))
        click.echo(f"\n{in_megabytes(sum(model['bytes'] for model in models))} in {folder}")
    else:
        click.echo(f"No model is cached in {folder}.")


@command.command()
@click.argument("uri", required=False)
def clear(uri: str | None) -> None:
    """Delete the copy of the model at URI, or of every model. Running pods have copies of their own.

    \b
    Example:
      salver cache clear hf://HuggingFaceTB/SmolLM2-135M-Instruct
    """
    entries = entries_in(models_folder())
    if uri is not None:
        entries = [entry for entry in entries if entry.record().source.rstrip("/") == redact(uri).rstrip("/")]
        if not entries:
            raise UserError(f"{printable(redact(uri))} is not in the cache. `salver cache` lists what is.")
    failures = list(filter(None, map(_remove, entries)))
    if failures:
        raise UserError("\n".join(failures))
    if not entries:
        click.echo("No model was cached.")


def _describe(entry: Entry) -> Manifest:
    return {
        "uri": entry.record().source,
        "bytes": bytes_under(entry.path),
        "lastUsed": format_time(datetime.datetime.fromtimestamp(entry.path.stat().st_mtime, datetime.UTC)),
        "complete": bool(entry.version()),
    }


def _row(model: Manifest) -> tuple[str, ...]:
    return (
        printable(model["uri"]),
        in_megabytes(model["bytes"]),
        model["lastUsed"] if model["complete"] else "incomplete",
    )


def _remove(entry: Entry) -> str | None:
    """Why it is still there."""
    source, size = printable(entry.record().source or str(entry.path)), bytes_under(entry.path)
    try:
        with entry.locked(wait=False):
            entry.remove()
    except BlockingIOError:
        return f"{source} is being fetched by a pod. Try again when that has started."
    except OSError as error:
        return f"cannot delete {entry.path}: {error.strerror}"
    click.echo(f"Deleted {source} ({in_megabytes(size)}).")
    return None
