"""Command-line flags as Go programs take them, since pods written for KServe pass theirs that way.

A program declares its flags as a frozen dataclass, which is also the source of `--help` and of the reference page:

    @dataclass(frozen=True)
    class Options:
        port: int = flag(INTEGER, "8080", "The port to listen on.")

    options = parse_or_exit(Options, arguments, program="salver router")

A flag takes one or two dashes, and `=value` or a separate value.
"""

import csv
import dataclasses
import os
import re
import sys
import textwrap
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from configmap.duration import parse_duration

T = TypeVar("T")


class FlagError(ValueError):
    """The command line cannot be used. The message names the flag and the cause."""


class HelpRequested(Exception):
    """The command line asks for `--help`."""


@dataclass(frozen=True)
class Value(Generic[T]):
    """A type of flag value. `parse` raises ValueError, with a message that says what it expected."""

    name: str
    parse: Callable[[str], T]


@dataclass(frozen=True)
class Flag:
    """One row of a program's flag table. The default is text, as a user would type it."""

    name: str
    value: Value[Any]
    default: str
    help: str


class Address(NamedTuple):
    """Where a server listens. An empty host is left to `bind_host`."""

    host: str
    port: int


BIND_ADDRESS = "SALVER_BIND_ADDRESS"
HOST_DEFAULT = f"If empty: ${BIND_ADDRESS}, or else every interface."
"""Ends the help of a flag that goes through `bind_host`."""


def bind_host(given: str = "", environment: Mapping[str, str] = os.environ) -> str:
    """Where a server listens: on the host that a flag gives, or else on the variable's. Empty is every interface."""
    return given or environment.get(BIND_ADDRESS, "").strip().removeprefix("[").removesuffix("]")


_TRUE = frozenset({"1", "t", "T", "true", "True", "TRUE"})
_FALSE = frozenset({"0", "f", "F", "false", "False", "FALSE"})


def _boolean(text: str) -> bool:
    if text not in _TRUE | _FALSE:
        raise ValueError("expected true or false")
    return text in _TRUE


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,19}", text):
        raise ValueError("expected a whole number")
    return int(text)


def _number(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        raise ValueError("expected a number")
    return float(text)


def _positive(text: str) -> int:
    if (number := _integer(text)) < 1:
        raise ValueError("expected a whole number above zero")
    return number


def _port(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > 65535:
        raise ValueError("expected a port from 0 to 65535")
    return int(text)


def _address(text: str) -> Address | None:
    if text in ("", "0"):
        return None
    host, colon, port = text.rpartition(":")
    if not colon:
        raise ValueError("expected host:port, :port, or 0 for none")
    return Address(host.removeprefix("[").removesuffix("]"), _port(port))


def _list(text: str) -> tuple[str, ...]:
    try:
        return tuple(next(csv.reader([text], strict=True), ()))
    except csv.Error as error:
        raise ValueError(f"expected items separated by commas: {error}") from error


TEXT = Value("text", str)
BOOLEAN = Value("boolean", _boolean)
INTEGER = Value("integer", _integer)
POSITIVE = Value("integer", _positive)
NUMBER = Value("number", _number)
PORT = Value("port", _port)
ADDRESS = Value("address", _address)
DURATION = Value("duration", parse_duration)
LIST = Value("list", _list)
"""Items separated by commas, with CSV quoting. Repeating the flag adds to the list, as with any value so named."""


def choice(*choices: str) -> Value[str]:
    def parse_choice(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    return Value("|".join(choices), parse_choice)


def flag(value: Value[T], default: str, help_: str) -> T:
    """A dataclass field that is set by the flag of the same name, with dashes for underscores."""
    return dataclasses.field(default=value.parse(default), metadata={"flag": (value, default, help_)})


def table(options: Any) -> list[Flag]:
    """The flags that a dataclass declares, in order."""
    fields = dataclasses.fields(options)
    return [Flag(field.name.replace("_", "-"), *field.metadata["flag"]) for field in fields if "flag" in field.metadata]


def parse(options: type[T], arguments: Sequence[str], *, ignore_positional: bool = False) -> T:
    """Read a command line. The last of a repeated flag wins."""
    flags = {row.name: row for row in table(options)}
    values: dict[str, Any] = {}
    rest = deque(arguments)
    while rest and (argument := rest.popleft()) != "--":
        if not argument.startswith("-") or argument == "-":
            if ignore_positional:
                continue
            raise FlagError(f"unexpected argument {_shorten(argument)!r}; a flag starts with a dash")
        name, equals, text = argument.removeprefix("-").removeprefix("-").partition("=")
        row = _look_up(flags, name)
        parsed = _convert(row, text if equals else _separate_value(row, rest))
        field = name.replace("-", "_")
        values[field] = values.get(field, ()) + parsed if row.value.name == LIST.name else parsed
    if rest and not ignore_positional:
        raise FlagError(f"unexpected argument {_shorten(rest[0])!r} after --")
    return options(**values)


def parse_or_exit(options: type[T], arguments: Sequence[str], *, program: str, ignore_positional: bool = False) -> T:
    """As `parse`, but print the help or the error and end the process."""
    try:
        return parse(options, arguments, ignore_positional=ignore_positional)
    except HelpRequested:
        sys.stdout.write(f"{usage(options, program)}\n")  # In one piece, for a reader like `head` that leaves early.
        sys.exit(0)
    except FlagError as error:
        print(f"{program}: {error}\nRun `{program} --help` for the flags.", file=sys.stderr)
        sys.exit(2)


def usage(options: Any, program: str) -> str:
    """The text of `--help`, which opens with the dataclass's docstring."""
    first, _, more = (options.__doc__ or "").partition("\n")
    lines = [f"Usage: {program} [flags]", "", f"{first}\n{textwrap.dedent(more)}".strip(), "", "Flags:"]
    for row in table(options):
        lines.append(f"  --{row.name}" + ("" if row.value is BOOLEAN else f" {row.value.name}"))
        text = row.help + (f" (default {row.default})" if row.default not in ("", "false") else "")
        lines += textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def _look_up(flags: dict[str, Flag], name: str) -> Flag:
    if name in flags:
        return flags[name]
    if name in ("h", "help"):
        raise HelpRequested
    import difflib

    similar = difflib.get_close_matches(name, flags, n=1)
    raise FlagError(f"unknown flag --{_shorten(name)}" + (f"; did you mean --{similar[0]}?" if similar else ""))


def _separate_value(row: Flag, rest: deque[str]) -> str:
    if row.value is BOOLEAN:
        # Go reads `--verify false` as true and a stray word, yet KServe's webhook writes exactly that pair.
        return rest.popleft() if rest and rest[0] in _TRUE | _FALSE else "true"
    if not rest:
        raise FlagError(f"--{row.name} needs a value")
    return rest.popleft()


def _convert(row: Flag, text: str) -> Any:
    try:
        return row.value.parse(text)
    except ValueError as error:
        raise FlagError(f"--{row.name} {_shorten(text)!r}: {error}") from error


def _shorten(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."
