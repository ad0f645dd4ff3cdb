"""The commands in users' files, which the local cluster would run as the user, with no container around them."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from salver.files.documents import Document
from salver.local.fields import mappings_in
from salver.local.node.environments import PYTHON_ANNOTATION
from serving.wording import printable
from serving.yaml.position import Position


class HostCommand(NamedTuple):
    position: Position
    text: str


def commands_in(document: Document) -> Iterator[HostCommand]:
    """Those of containers, probes and hooks, and the interpreters that annotations name."""
    holders = [("metadata", document.object["metadata"]), *mappings_in(document.object)]
    for path, fields in holders:
        if isinstance(command := fields.get("command"), list) and command:
            arguments = fields.get("args")
            words = [*command, *(arguments if isinstance(arguments, list) else ())]
            yield HostCommand(document.position(f"{path}.command"), _visible(shlex.join(map(str, words))))
        if isinstance(annotations := fields.get("annotations"), dict) and PYTHON_ANNOTATION in annotations:
            place = document.position(f"{path}.annotations[{PYTHON_ANNOTATION}]")
            yield HostCommand(place, f"the Python at {_visible(str(annotations[PYTHON_ANNOTATION]))}")


def _visible(text: str) -> str:
    """A control character could otherwise hide part of a command from the person who approves it."""
    return "\n    ".join(map(printable, text.split("\n")))
