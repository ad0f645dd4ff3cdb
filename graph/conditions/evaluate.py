"""Compiles a path into a function. Each part becomes a closure that calls the rest of the path."""

from collections.abc import Callable

from graph.conditions import syntax
from graph.conditions.compare import comparison, glob
from graph.conditions.modifiers import MODIFIERS
from graph.conditions.values import ARRAY, OBJECT, Json, new_array, new_object, wrap

Finder = Callable[[Json], Json | None]
"""What a path finds in a document. As a condition, a path holds if that is anything, even `false` or `null`."""


def compile_path(path: syntax.Path) -> Finder:
    if not path:
        return MODIFIERS["this"]
    match path:
        case (syntax.Wildcard() as wildcard, *after):
            return _wildcard(wildcard, compile_path(tuple(after)))
        case (syntax.NewArray(((syntax.Modifier("this"),),)), syntax.First(query), *after):
            head = _only_if(_query(query))
        case (part, *after):
            head = _part(part)
    if not after:
        return head
    rest = compile_path(tuple(after))
    return lambda value: (found := head(value)) and rest(found)


def _only_if(passes: Callable[[Json], bool]) -> Finder:
    """`[@this].#(query)`, the usual test of a top-level field, without building the array."""
    return lambda value: value if passes(value) else None


def _part(part: syntax.Part) -> Finder:
    match part:
        case syntax.Key(name):
            return _key(name)
        case syntax.Count():
            return lambda value: Json(b"%d" % len(value.elements())) if value.kind == ARRAY else value.member("#")
        case syntax.First(query):
            passes = _query(query)
            return lambda value: next(filter(passes, map(wrap, value.elements())), None)
        case syntax.Each(selection, path):
            return _each(_query(selection) if selection else None, compile_path(path))
        case syntax.Modifier(name):
            return MODIFIERS[name]
        case syntax.Constant(json):
            return lambda _: Json(json)
        case syntax.NewArray(items):
            finders = [compile_path(item) for item in items]
            return lambda value: new_array([found for find in finders if (found := find(value))])
        case syntax.NewObject(members):
            named = [(name, compile_path(member)) for name, member in members]
            return lambda value: new_object({name: found for name, find in named if (found := find(value))})
    raise AssertionError(part)


def _key(name: str) -> Finder:
    if not (name.isascii() and name.isdigit() and len(name) < 20):
        return lambda value: value.member(name)
    index = int(name)

    def find(value: Json) -> Json | None:
        elements = value.elements()
        return wrap(elements[index]) if index < len(elements) else value.member(name)

    return find


def _wildcard(part: syntax.Wildcard, rest: Finder) -> Finder:
    matches = glob(part.pattern)

    def find(value: Json) -> Json | None:
        members = (value.member(name) for name in value.names() if matches(name))
        return next((found for member in members if member and (found := rest(member))), None)

    return find


def _each(passes: Callable[[Json], bool] | None, find: Finder) -> Finder:
    def each(value: Json) -> Json | None:
        if value.kind != ARRAY:
            return None
        return new_array([found for item in filter(passes, map(wrap, value.elements())) if (found := find(item))])

    return each


def _query(query: syntax.Query) -> Callable[[Json], bool]:
    alternatives = [[_test(test) for test in tests] for tests in query]
    if len(alternatives) == len(alternatives[0]) == 1:
        return alternatives[0][0]
    return lambda element: any(all(test(element) for test in tests) for tests in alternatives)


def _test(test: syntax.Test) -> Callable[[Json], bool]:
    check, find = comparison(test.operator, test.value), compile_path(test.path)
    if not test.path:
        return lambda element: check(None if element.kind in (OBJECT, ARRAY) else element)
    return lambda element: element.kind in (OBJECT, ARRAY) and check(find(element))
