"""The rules that a TrainedModel must meet."""

import re
from collections.abc import Iterator

from configmap.quantity import quantity_or_none
from serving.api.model_loading import CopySettings
from serving.api.own_annotations import SAMPLE_REQUEST, annotation_problems
from serving.api.problems import Problem, introduced
from serving.trained_model.api import TrainedModel

_NAME = re.compile(r"[a-zA-Z0-9_-]+")
_SERVICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_SCHEMES = ("s3://", "gs://", "https://", "http://")
_LOCAL_PREFIXES = ("file://", "/", "./", "../", "~/")
_LONGEST_URI = 8192
_ANNOTATIONS = {**CopySettings.parsers(), SAMPLE_REQUEST: str}


def validate_trained_model(model: TrainedModel, old: TrainedModel | None = None) -> list[Problem]:
    if model.metadata.deletion_timestamp:
        return []
    problems = list(_problems(model))
    if old is None:
        return problems
    problems = introduced(problems, _problems(old))
    if model.spec and old.spec and quantity_or_none(model.spec.model.memory) != quantity_or_none(old.spec.model.memory):
        cause = f"cannot change from {old.spec.model.memory} to {model.spec.model.memory}"
        problems.append(Problem("spec.model.memory", cause, "delete the TrainedModel and create it again"))
    return problems


def _problems(model: TrainedModel) -> Iterator[Problem]:
    if not _NAME.fullmatch(name := model.name or model.metadata.generate_name):
        cause = f'"{name}" cannot be part of a model\'s URL'
        yield Problem("metadata.name", cause, "use only letters, digits and dashes")
    yield from annotation_problems(model.annotations, _ANNOTATIONS)
    if model.spec is None:
        yield Problem("spec", "is required", "give inferenceService and model")
        return
    if not _SERVICE_NAME.fullmatch(parent := model.spec.inference_service):
        cause = f'"{parent[:80]}" cannot be the name of an InferenceService'
        yield Problem("spec.inferenceService", cause, "name a multi-model service in this namespace")
    yield from _uri_problems(model.spec.model.storage_uri)
    if (memory := quantity_or_none(model.spec.model.memory)) is None or memory < 0:
        cause = f'"{str(model.spec.model.memory)[:80]}" is not an amount of memory'
        yield Problem("spec.model.memory", cause, "give one such as 256Mi")


def _uri_problems(uri: str) -> Iterator[Problem]:
    # The URI is not quoted, since it may hold a password or a signature.
    path = "spec.model.storageUri"
    schemes = f"one of {', '.join(_SCHEMES)}"
    if uri.startswith(_LOCAL_PREFIXES):
        fix = f"upload the model and start its URI with {schemes}, or apply this file locally with `salver up`"
        yield Problem(path, "the agent cannot read a path on your disk", fix)
    elif not uri.startswith(_SCHEMES):
        yield Problem(path, "the agent cannot download this kind of URI", f"start it with {schemes}")
    elif not uri.split("/")[2]:
        yield Problem(path, "names no bucket or host", "write it as s3://bucket/path or https://host/path")
    elif len(uri) > _LONGEST_URI:
        yield Problem(path, f"is {len(uri):,} characters long", f"use at most {_LONGEST_URI:,}")
