"""The flags that `install`, `uninstall` and `migrate` share."""

import re
import sys
from collections.abc import Callable

import click

from configmap.fields import DNS_LABEL
from salver.errors import UserError


def matching(pattern: str, expected: str) -> Callable[[click.Context, click.Parameter, str | None], str | None]:
    def check(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(pattern, value, re.ASCII):
            raise click.BadParameter(f"{value!r} is not {expected}")
        return value

    return check


namespace_option = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    callback=matching(DNS_LABEL, "a namespace name"),
    help="The manager's namespace. Default: where KServe or Salver is installed.",
)
timeout_option = click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait in all.",
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask before changing the cluster.")


def confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UserError("nothing was changed: there is no terminal to ask on, so pass --yes to go ahead")
    click.confirm(question, abort=True)
