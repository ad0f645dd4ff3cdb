"""A query's operators. The type of the field decides how it is compared, whatever the value looks like."""

import operator
import re
from collections.abc import Callable
from typing import Any

from graph.conditions.values import ARRAY, FALSE, NULL, OBJECT, STRING, TRUE, Json

Check = Callable[[Json | None], bool]

_ORDERINGS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)|nan", re.IGNORECASE | re.ASCII)
_TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}

TRAITS: dict[str, Check] = {
    "~*": lambda field: field is not None,
    "~null": lambda field: field is None or field.kind == NULL,
    "~true": lambda field: _truth(field) is True,
    "~false": lambda field: _truth(field) is False,
}


def comparison(name: str, value: str) -> Check:
    """The check `field <name> value`."""
    if not name:
        return TRAITS["~*"]
    if value.startswith("~"):
        trait = TRAITS.get(value)
        return lambda field: trait is not None and _compare_boolean(trait(field), name, "true")

    ordering = _ORDERINGS.get(name)
    matches = glob(value)
    number = float(value) if _NUMBER.fullmatch(value) else 0.0

    def check(field: Json | None) -> bool:
        if field is None or field.kind in (OBJECT, ARRAY, NULL):
            return False
        if field.kind == STRING:
            return ordering(field.text(), value) if ordering else matches(field.text()) == (name == "%")
        if field.kind in (TRUE, FALSE):
            return _compare_boolean(field.kind == TRUE, name, value)
        return ordering is not None and ordering(float(field.encode()), number)

    return check


def glob(pattern: str) -> Callable[[str], bool]:
    """Matches whole strings against `*` and `?`. Atomic groups keep any pattern from backtracking without end."""
    pieces = [""]
    for token in re.findall(r"\\.|.", pattern, re.DOTALL):
        if token == "*":
            pieces.append("")
        else:
            pieces[-1] += "." if token == "?" else re.escape(token[-1])
    head, *rest = pieces
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    expression = re.compile(head + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)
    return lambda text: expression.fullmatch(text) is not None


def _compare_boolean(field: bool, name: str, value: str) -> bool:
    own, other = ("true", "false") if field else ("false", "true")
    if name in ("==", "!="):
        return (value == own) == (name == "==")
    beyond = ">" if field else "<"
    return name == f"{beyond}=" or (name == beyond and value == other)


def _truth(field: Json | None) -> bool | None:
    if field is None or field.kind in (NULL, FALSE):
        return False
    if field.kind == STRING:
        return _TRUTHS.get(field.text().lower())
    if field.kind in (OBJECT, ARRAY):
        return None
    return field.kind == TRUE or float(field.encode()) != 0
