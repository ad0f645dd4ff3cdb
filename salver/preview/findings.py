"""A problem together with the object and the place in a file that it concerns."""

import re
from dataclasses import dataclass, replace
from typing import Self

from salver.files.documents import Document
from serving.api.predictor import LEGACY_BLOCKS
from serving.api.problems import Problem
from serving.kube.objects import Manifest
from serving.wording import printable
from serving.yaml.position import FileError, Position

_MODEL = re.compile(r"spec(?:\.canary\[[0-9]+\])?\.predictor(?=\.model\b)")


@dataclass(frozen=True)
class Finding:
    position: Position
    subject: str
    """Such as `InferenceService/iris`. Empty for a file that cannot be read."""
    problem: Problem

    @classmethod
    def of(cls, document: Document, problem: Problem) -> Self:
        metadata = document.object["metadata"]
        problem = replace(problem, path=_as_written(problem.path, document))
        subject = f"{document.object['kind']}/{metadata.get('name') or metadata['generateName']:.253}"
        return cls(document.position(problem.path), subject, problem)

    @classmethod
    def of_error(cls, error: FileError) -> Self:
        return cls(error.position, "", Problem("", error.cause))

    def judged_by_effect(self) -> Self:
        """An error if it cannot work, even though a cluster would admit it."""
        return replace(self, problem=replace(self.problem, warning=False)) if self.problem.unworkable else self

    @property
    def severity(self) -> str:
        return "warning" if self.problem.warning else "error"

    @property
    def message(self) -> str:
        return printable(f"{self.subject}: {self.problem}" if self.subject else str(self.problem))

    def to_json(self) -> Manifest:
        return {
            "file": self.position.source,
            "line": self.position.line,
            "column": self.position.column,
            "severity": self.severity,
            "object": self.subject,
            "path": self.problem.path,
            "cause": self.problem.cause,
            "fix": self.problem.fix,
        }


def _as_written(path: str, document: Document) -> str:
    """Defaulting turns a legacy block into `model`, which is not in the file."""
    if not (predictor := _MODEL.match(path)):
        return path
    for block in ("model", *LEGACY_BLOCKS):
        if document.find(f"{predictor[0]}.{block}"):
            return f"{predictor[0]}.{block}{path[predictor.end() + len('.model') :]}"
    return path
