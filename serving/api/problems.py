"""What validation finds: each problem has a field, a cause and a fix."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pydantic import ValidationError

MAX_PROBLEMS = 100
"""The most errors, and the most warnings, that are reported for one object."""
_MAX_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Problem:
    path: str
    """Such as `spec.predictor.containers[0].env[2]` or `metadata.annotations[serving.kserve.io/stop]`."""
    cause: str
    fix: str = ""
    warning: bool = False
    """The request is admitted all the same."""
    unworkable: bool = False
    """Of a warning: the object is admitted only because KServe admits it. `salver validate` calls this an error."""

    def __post_init__(self) -> None:
        # A long name would otherwise be repeated in each problem below it.
        for part in ("path", "cause", "fix"):
            if len(text := getattr(self, part)) > _MAX_LENGTH:
                object.__setattr__(self, part, f"{text[: _MAX_LENGTH // 2]}...{text[-_MAX_LENGTH // 2 :]}")

    def as_warning(self) -> "Problem":
        return replace(self, warning=True)

    def __str__(self) -> str:
        text = f"{self.cause}; {self.fix}" if self.fix else self.cause
        return f"{self.path}: {text}" if self.path else text


def unworkable(path: str, cause: str, fix: str) -> Problem:
    return Problem(path, cause, fix, warning=True, unworkable=True)


def annotation_path(key: str, parent: str = "metadata") -> str:
    return f"{parent}.annotations[{key}]"


def errors_in(problems: Iterable[Problem]) -> list[Problem]:
    return [problem for problem in problems if not problem.warning]


def first_problems(problems: Iterable[Problem]) -> list[Problem]:
    counts: Counter[bool] = Counter()
    kept = []
    for problem in problems:
        counts[problem.warning] += 1
        if counts[problem.warning] <= MAX_PROBLEMS:
            kept.append(problem)
    return kept


def introduced(problems: Iterable[Problem], stored: Iterable[Problem]) -> list[Problem]:
    """The problems of an update, with those that the stored object already had reduced to warnings.

    The object may have been admitted under laxer rules, and an unrelated edit of it must not be blocked.
    """
    known = Counter(map(_unindexed, stored))
    judged = []
    for problem in problems:
        known[_unindexed(problem)] -= 1
        judged.append(problem.as_warning() if known[_unindexed(problem)] >= 0 else problem)
    return judged


def _unindexed(problem: Problem) -> Problem:
    """A problem stays the same one when an edit moves it along its list."""
    return replace(problem, path=re.sub(r"\[[0-9]+\]", "[]", problem.path))


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is most likely a misspelling of."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def choose_from(word: str, known: Iterable[str]) -> str:
    """The fix for a word that is not among the known ones."""
    known = list(known)
    match = nearest(word, known)
    return f"did you mean {match}?" if match else f"use one of {', '.join(known)}"


def parse_problems(error: ValidationError) -> list[Problem]:
    """Why an object does not parse. A mutating webhook meets such objects: it runs before the schema is checked."""
    problems = {}
    for detail in error.errors(include_url=False):
        # Pydantic reports a union once for each member, under the member's name.
        steps = (step for step in detail["loc"] if step not in ("int", "str"))
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).removeprefix(".")
        problems[path] = Problem(
            path, _PARSE_CAUSES.get(detail["type"]) or detail["msg"].replace("Input should", "must")
        )
    return first_problems(problems.values())


_PARSE_CAUSES = {
    "missing": "is required",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "tuple_type": "must be a list",
    "list_type": "must be a list",
    "string_type": "must be a string",
}
