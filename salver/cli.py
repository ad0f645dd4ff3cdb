"""The top of the command line: help, shell completion, and the lazy look-up of a subcommand."""

import importlib

import click
from click.shell_completion import CompletionItem

from salver.subcommands import CLUSTER, COMMANDS, LOCAL, OFFLINE, PROGRAMS

_SECTIONS = {
    "On this machine": LOCAL,
    "Without a cluster": OFFLINE,
    "On any cluster": CLUSTER,
    "In pods": PROGRAMS,
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(COMMANDS[cmd_name].module).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, subcommands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, subcommand.summary) for name, subcommand in subcommands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return [
            CompletionItem(name, help=subcommand.summary)
            for name, subcommand in COMMANDS.items()
            if name.startswith(incomplete)
        ]


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="salver")
def salver() -> None:
    """Serve models on Kubernetes with KServe's API, or on this machine with the same YAML.

    \b
    Example:
      salver up churn.joblib
      salver up examples/iris.yaml

    \b
    Shell completion (also zsh_source and fish_source):
      eval "$(_SALVER_COMPLETE=bash_source salver)"
    """
