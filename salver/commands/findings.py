"""Showing findings, and the option through which the offline commands learn about a cluster."""

from collections.abc import Callable, Iterable

import click

from salver.commands.options import FILE, paint
from salver.connection import Command
from salver.preview.findings import Finding


def with_option(use: str = "Default: the ConfigMap and runtimes of a fresh install.") -> Callable[[Command], Command]:
    """Adds the parameter `existing`."""
    what = "Objects that the cluster already has, such as its inferenceservice-config and its runtimes."
    return click.option("--with", "existing", multiple=True, type=FILE, help=f"{what} {use}")


def echo_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    """One line each, in the form that editors and CI systems link to its place."""
    for finding in findings:
        severity = paint(finding.severity, "yellow" if finding.problem.warning else "red", bold=True)
        click.echo(f"{finding.position}: {severity}: {finding.message}", err=err)
