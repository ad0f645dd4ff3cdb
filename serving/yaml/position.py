"""Places in users' files."""

from typing import NamedTuple


class Position(NamedTuple):
    """Lines and columns count from 1. Line 0 stands for the file as a whole."""

    source: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}" if self.line else self.source


class FileError(Exception):
    """A file cannot be read as Kubernetes objects."""

    def __init__(self, position: Position, cause: str) -> None:
        super().__init__(f"{position}: {cause}")
        self.position, self.cause = position, cause


def position_at(source: str, text: str, offset: int) -> Position:
    return Position(source, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))
