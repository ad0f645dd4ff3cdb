"""The options of the commands that take a model in place of a manifest."""

import functools
import re
from typing import Any

import click

from salver.commands.options import Command
from salver.from_model.arguments import Choices
from salver.from_model.service import MODEL_FORMATS

# A predictor's `app` label is isvc.NAME-predictor, and may have 63 characters.
_NAME = re.compile(r"[a-z]([-a-z0-9]{0,46}[a-z0-9])?")


def _name(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not _NAME.fullmatch(name):
        raise click.BadParameter(
            "use up to 48 lower-case letters, digits and dashes; start with a letter and do not end with a dash"
        )
    return name


def model_options(command: Command) -> Command:
    """Adds the parameter `choices`."""

    @click.option("--name", metavar="NAME", callback=_name, help="The model's service. Default: from its path.")
    @click.option(
        "--format",
        "format_",
        type=click.Choice(MODEL_FORMATS, case_sensitive=False),
        metavar="FORMAT",
        help=f"The model's, if its file or URI does not show it: {', '.join(MODEL_FORMATS)}.",
    )
    @functools.wraps(command)
    def with_choices(name: str | None, format_: str | None, **others: Any) -> None:
        command(choices=Choices(name, format_), **others)

    return with_choices
