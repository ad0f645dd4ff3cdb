"""`salver init`: the YAML that serves a model."""

from collections.abc import Sequence

import click

from salver.commands.model_options import model_options
from salver.files.writing import to_yaml
from salver.from_model.arguments import Choices, read_models
from salver.from_model.service import service_for


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=click.Path(readable=False))
@model_options
def command(models: Sequence[str], choices: Choices) -> None:
    """Print the InferenceService that `salver up MODEL` applies, to keep and to edit.

    A MODEL is a model's file or folder, or a storage URI. Paths in the YAML are relative to the current folder, so
    save it there.

    \b
    Example:
      salver init churn.joblib > churn.yaml
    """
    click.echo(to_yaml(map(service_for, read_models(models, choices))), nl=False)
