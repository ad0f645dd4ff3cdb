"""The `@name` parts of a path."""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO

import msgspec

from graph.conditions.built import NewArray, NewObject, Quoted, array_of
from graph.conditions.document import read_json
from graph.conditions.errors import NotJson, Unreadable
from graph.conditions.values import ARRAY, OBJECT, STRING, Json, Small
from graph.conditions.work import WINDOW, Work

_ENTRY_BYTES = 160


def _same(value: Json) -> Json:
    return value


def _reverse(value: Json) -> Json:
    if value.kind == OBJECT:
        return NewObject(dict(reversed(_gather(value.members(), value.work).items())), value.work)
    return NewArray(lambda backwards: value.elements(not backwards), value.work) if value.kind == ARRAY else value


def _keys(value: Json) -> Json:
    work = value.work
    if value.kind != OBJECT:
        null = Small(b"null", work)
        return NewArray(lambda _: (null for _ in (value.elements() if value.kind == ARRAY else [value])), work)
    nothing = Json()
    names = _gather(((name, nothing) for name, _ in value.members()), work)

    def elements(backwards: bool) -> Iterator[Json]:
        return (Small(msgspec.json.encode(name), work) for name in (reversed(names) if backwards else names))

    return NewArray(elements, work)


def _values(value: Json) -> Json:
    if value.kind == OBJECT:
        return array_of(list(_gather(value.members(), value.work).values()), value.work)
    return value if value.kind == ARRAY else array_of([value], value.work)


def _flatten(value: Json) -> Json:
    def elements(backwards: bool) -> Iterator[Json]:
        for item in value.elements(backwards):
            yield from item.elements(backwards) if item.kind == ARRAY else [item]

    return NewArray(elements, value.work) if value.kind == ARRAY else value


def _join(value: Json) -> Json:
    if value.kind != ARRAY:
        return value
    return NewObject(
        _gather((member for item in value.elements() for member in item.members()), value.work), value.work
    )


def _from_string(value: Json) -> Json | None:
    if value.kind != STRING:
        return value
    content = BytesIO()
    for piece in value.pieces():
        size = content.write(piece.encode())
        value.work.spend(size >> 6)
        if content.tell() > WINDOW:
            value.work.hold(size)
    try:
        return read_json(content.getvalue(), value.work)
    except NotJson as error:
        # Prose has no members. But this was meant as JSON, and finding nothing in it would be a wrong answer.
        if error.python_number and content.getvalue()[:1] in (b"{", b"["):
            raise Unreadable(f"has a string whose content {error}") from None
        return None


def _gather(members: Iterable[tuple[str, Json]], work: Work) -> dict[str, Json]:
    """Each name once, with its last value. A window's worth is free, so that every record of an array can have one."""
    gathered: dict[str, Json] = {}
    size, allowed = 0, WINDOW
    for name, member in members:
        if earlier := gathered.get(name):
            size -= earlier.copied_size()
        else:
            size += name.__sizeof__() + _ENTRY_BYTES
        size += member.copied_size()
        if size > allowed:
            work.hold(size - allowed)
            allowed = size
        gathered[name] = member.detached()
    return gathered


MODIFIERS: dict[str, Callable[[Json], Json | None]] = {
    "this": _same,
    # A document is checked before any path runs on it, and white space means nothing to a step.
    "valid": _same,
    "ugly": _same,
    "pretty": _same,
    "reverse": _reverse,
    "keys": _keys,
    "values": _values,
    "flatten": _flatten,
    "join": _join,
    "tostr": Quoted,
    "fromstr": _from_string,
}
