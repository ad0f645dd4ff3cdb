"""Choosing among the files of a folder."""

import json
import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Self

NONE_CHOSEN = "STORAGE_ALLOW_PATTERNS and STORAGE_IGNORE_PATTERNS leave none of its files"


@dataclass(frozen=True)
class Patterns:
    allow: tuple[str, ...]
    ignore: tuple[str, ...]

    @classmethod
    def from_environment(cls) -> Self:
        return cls(_globs("STORAGE_ALLOW_PATTERNS"), _globs("STORAGE_IGNORE_PATTERNS"))

    def choose(self, name: str) -> bool:
        return (not self.allow or _matches(name, self.allow)) and not _matches(name, self.ignore)


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    """A glob that matches a folder matches all that is in it."""
    paths = accumulate(name.split("/"), lambda parent, child: f"{parent}/{child}")
    return any(fnmatchcase(path, glob.rstrip("/")) for path in paths for glob in globs)


def _globs(variable: str) -> tuple[str, ...]:
    text = os.environ.get(variable, "")
    try:
        value = json.loads(text)
    except ValueError:
        value = text.split(",")
    return tuple(filter(None, (str(glob).strip() for glob in (value if isinstance(value, list) else [value]))))
