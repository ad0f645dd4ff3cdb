"""A query's operators. The type of the field decides how it is compared, whatever the value looks like."""

import operator
import re
from collections.abc import Callable
from typing import Any

from graph.conditions.glob import Glob
from graph.conditions.values import ARRAY, CONTAINERS, FALSE, NULL, OBJECT, STRING, TRUE, Json, Small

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
_INCOMPARABLE = (OBJECT, ARRAY, NULL)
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
    glob = Glob("" if ordering else value)
    number = float(value) if _NUMBER.fullmatch(value) else 0.0

    def check(field: Json | None) -> bool:
        if field is None:
            return False
        kind = field.kind
        if kind == STRING:
            return ordering(field.text(), value) if ordering else _matches(glob, field) == (name == "%")
        if kind in (TRUE, FALSE):
            return _compare_boolean(kind == TRUE, name, value)
        return ordering is not None and kind not in _INCOMPARABLE and ordering(_number(field), number)

    return check


def member_comparison(member: str, name: str, value: str) -> Callable[[Json], bool]:
    """The test `member <name> value`. Comparing with a word is what most conditions do, so it has a short cut."""
    check, ordering = comparison(name, value), _ORDERINGS.get(name)

    def test(element: Json) -> bool:
        return element.kind in CONTAINERS and check(element.member(member))

    if not ordering or value.startswith("~") or value in _TRUTHS or _NUMBER.fullmatch(value):
        return test
    return lambda element: test(element) if (text := element.short_string(member)) is None else ordering(text, value)


def _matches(glob: Glob, field: Json) -> bool:
    if isinstance(field, Small):
        return glob.matches(field.text(), field.work)
    return glob.matches_pieces(field.pieces(), field.work)


def _number(field: Json) -> float:
    assert isinstance(field, Small)
    return field.number()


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
    if field.kind in CONTAINERS:
        return None
    return field.kind == TRUE or _number(field) != 0
