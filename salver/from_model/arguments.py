"""Telling models from manifests on a command line."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import click

from salver.errors import UserError
from salver.files.documents import Document, parse_documents, read_documents
from salver.files.sources import MAX_BYTES, STDIN, Source, expand
from salver.files.writing import to_yaml
from salver.from_model.neighbours import preprocessing_beside
from salver.from_model.on_disk import NoModel, looks_like_model, model_at
from salver.from_model.remote import could_be_manifest, is_uri, model_behind
from salver.from_model.service import FoundModel, service_for
from serving.api.inference_service import INFERENCE_SERVICE
from serving.redaction import redact
from serving.wording import printable, some_of
from serving.yaml.position import FileError

_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Choices:
    """What the user says about a model, in place of what would be inferred."""

    name: str | None = None
    format: str | None = None


@dataclass(frozen=True)
class Arguments:
    manifests: list[Document]
    models: list[Document]
    """An InferenceService for each."""

    @property
    def documents(self) -> list[Document]:
        return [*self.manifests, *self.models]


def read_arguments(arguments: Sequence[str], choices: Choices, *, recursive: bool) -> Arguments:
    """Each is a model, or else holds manifests. Raises UserError."""
    found = {argument: _model_unless_manifest(argument, choices.format, recursive) for argument in arguments}
    models = _named({argument: model for argument, model in found.items() if model}, choices)
    try:
        manifests = read_documents([each for each in arguments if not found[each]], recursive=recursive)
    except FileError as error:
        raise UserError(redact(str(error))) from error
    services = {
        each.object["metadata"].get("name"): each for each in manifests if INFERENCE_SERVICE.describes(each.object)
    }
    for argument, model in models.items():
        if rival := services.get(model.name):
            raise UserError(
                f"{redact(argument)} would be served as {model.name}, and {rival.position()} has a service of that "
                "name. Leave one out, or choose another name with --name."
            )
    return Arguments(manifests, [_document(argument, model) for argument, model in models.items()])


def read_models(arguments: Sequence[str], choices: Choices) -> list[FoundModel]:
    """Each must be a model. Raises UserError."""
    return list(_named({argument: _model(argument, choices.format) for argument in arguments}, choices).values())


def _model(argument: str, format_: str | None) -> FoundModel:
    return model_at(path, format_) if (path := _path_in(argument)) else model_behind(argument, format_)


def _path_in(argument: str) -> Path | None:
    local = argument.removeprefix("file://")
    return None if is_uri(local) else Path(os.path.expanduser(local))  # noqa: PTH111 - Path's raises without a home


def _model_unless_manifest(argument: str, format_: str | None, recursive: bool) -> FoundModel | None:
    if argument == STDIN:
        return None
    if (path := _path_in(argument)) is None:
        return _model(argument, format_) if format_ or not could_be_manifest(argument) else None
    if argument.startswith("file://"):
        return model_at(path, format_)
    with suppress(OSError):  # The reader of manifests says why a path cannot be read.
        if path.is_dir():
            return _model_in_folder(path, format_, recursive)
        # A pipe can be read only once.
        if path.is_file() and path.suffix.lower() not in _YAML:
            return _model_in_file(path, format_)
    return None


def _model_in_file(file: Path, format_: str | None) -> FoundModel | None:
    if looks_like_model(file):
        return model_at(file, format_)
    if _mentions_api_version(file) or (file.suffix.lower() == ".json" and not file.stat().st_size):
        return None
    try:
        return model_at(file, format_)
    except NoModel as reason:
        raise UserError(f"{file} is no manifest, since it has no apiVersion. {reason.message}") from reason


def _model_in_folder(folder: Path, format_: str | None, recursive: bool) -> FoundModel | None:
    """A model's folder often has YAML and JSON of its own, such as an environment, parameters or scores."""
    try:
        files = list(map(Path, expand([folder], recursive=recursive)))
    except FileError as error:
        try:
            return model_at(folder, format_)
        except NoModel as reason:
            raise UserError(f"{error}, and no model that can be served. {reason.message}") from reason
    if any(map(_mentions_api_version, files)):
        return None
    try:
        return model_at(folder, format_)
    except NoModel:
        if all(file.suffix.lower() in _YAML for file in files) and not _has_model_file(folder):
            return None
        raise


def _has_model_file(folder: Path) -> bool:
    return any(path.is_file() and looks_like_model(path) for path in folder.iterdir())


def _mentions_api_version(file: Path) -> bool:
    """Without parsing, so that a manifest with a mistake in it is still taken for one, in any encoding."""
    with file.open("rb") as stream:
        return b"apiVersion" in stream.read(MAX_BYTES).replace(b"\0", b"")


def _named(models: dict[str, FoundModel], choices: Choices) -> dict[str, FoundModel]:
    """Each model once, under a name of its own."""
    distinct = {argument: model for model, argument in {model: each for each, model in models.items()}.items()}
    for path in filter(None, map(_path_in, distinct)):
        if path.is_file():
            _warn_of_preprocessing(path.absolute())
    if choices.format and not distinct:
        raise UserError("--format is for a model's file, folder or URI, and none is given.")
    if choices.name is not None:
        if len(distinct) != 1:
            raise UserError(f"--name is for one model's file, folder or URI, and {len(distinct)} are given.")
        return {argument: replace(model, name=choices.name) for argument, model in distinct.items()}
    holders: dict[str, str] = {}
    for argument, model in distinct.items():
        if (holder := holders.setdefault(model.name, argument)) != argument:
            raise UserError(
                f"{redact(holder)} and {redact(argument)} would both be served as {model.name}. "
                "Give one of them in a command of its own, with --name."
            )
    return distinct


@cache  # A watch reads its arguments at every save.
def _warn_of_preprocessing(file: Path) -> None:
    if names := preprocessing_beside(file):
        warning = (
            f"Warning: {file.name} is served without {some_of(names)}, which is preprocessing. If the model needs "
            "that, its answers will be wrong: save both in one scikit-learn Pipeline."
        )
        click.echo(printable(warning), err=True)


def _document(argument: str, model: FoundModel) -> Document:
    (document,) = parse_documents(Source(f"the service for {redact(argument)}", to_yaml([service_for(model)])))
    return document
