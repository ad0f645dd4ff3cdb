"""Paths that parse, but probably do not mean what their author thinks."""

import re
from collections.abc import Iterator

from graph.conditions.compare import TRAITS
from graph.conditions.data import parse_data
from graph.conditions.parse import PathError, parse_path
from graph.conditions.syntax import (
    Constant,
    Each,
    First,
    Key,
    Modifier,
    NewArray,
    NewObject,
    Part,
    Path,
    Stray,
    Wildcard,
)

_EXAMPLE = '[@this].#(tier=="gold")'


def condition_warnings(text: str) -> list[str]:
    """Each warning continues a sentence about the condition."""
    try:
        path = parse_path(text)
    except PathError as error:
        return [f"does not parse: {error}; Salver's router answers 500 to a request that gets as far as this condition"]
    if text.strip().lower() in ("true", "false"):
        return [f"is no constant, but looks for a key named {text}; for a branch that is always taken, write '@this'"]
    last = path[-1]
    if all(isinstance(part, Constant | NewArray | NewObject | Modifier) for part in path) and not isinstance(
        last, Modifier
    ):
        return [f"is always true, because it builds a value, which exists; a test is written like {_EXAMPLE}"]
    warnings = list(dict.fromkeys(_path_warnings(path)))
    if isinstance(last, Each) and last.query:
        warnings.append("is always true for an array, even if nothing matches; remove the # after the query")
    return warnings


def data_warnings(text: str) -> list[str]:
    """As `condition_warnings`, for a step's `data`. Raises PathError if it does not parse."""
    if parse_data(text).path is not None:
        return ["is a path, which needs Salver's router; KServe's sends the node's whole input"]
    if text not in ("", "$request", "$response"):
        return ["is neither $request nor $response, so the step gets the node's input"]
    return []


def _path_warnings(path: Path) -> Iterator[str]:
    for part in path:
        if isinstance(part, Stray):
            yield f"has {part.text[:40]!r} after a query, which is ignored; put all the tests inside one #(...)"
        elif isinstance(part, Key) and ("&&" in part.name or (not part.name and part is not path[-1])):
            yield "looks for a key where it may mean to join tests; && and || work only inside #(...)"
        elif _looks_like_comparison(part):
            yield f"looks for a key that has an operator in its name; a comparison is written like {_EXAMPLE}"
        elif part is path[0] and isinstance(part, Key) and part.name in ("$", "$request", "$response"):
            yield f"looks for a key named {part.name}; a path starts at the top of the body, with no prefix"
        elif isinstance(part, First | Each) and part.query:
            tests = [test for alternative in part.query for test in alternative]
            if len(tests) > 1:
                yield "uses && or ||, which needs Salver's router; KServe's reads them as part of the value"
            for test in tests:
                if test.value.startswith("~") and test.value not in TRAITS:
                    yield f"compares with {test.value}, which never matches; use one of {', '.join(TRAITS)}"
                if len(test.value) > 1 and test.value[0] == test.value[-1] == "'":
                    yield "has a value in single quotes, which count as part of it; use double quotes"


def _looks_like_comparison(part: Part) -> bool:
    return isinstance(part, Key | Wildcard) and re.search(r"[=<>]", part[0]) is not None
