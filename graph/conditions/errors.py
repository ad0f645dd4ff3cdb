"""Why a path has no result for a body. Each message continues a sentence that starts with the body's name.

Unreadable       a string that the path reads is not what it must be
├── NotJson      the body is not JSON at all
└── OverLimit    the body is sound, but too much to evaluate
"""

import re
from json import detect_encoding

_PYTHON_NUMBER = re.compile(rb"NaN|-?Infinity")


class Unreadable(Exception):
    condition = 0
    """Which of several conditions was being evaluated."""


class NotJson(Unreadable):
    def __init__(self, data: bytes, offset: int, problem: str) -> None:
        number = _PYTHON_NUMBER.search(data, max(offset - 1, 0), offset + len("-Infinity"))
        self.python_number = number[0].decode() if number and number.start() <= offset else None
        """What stands at the fault, if that is a number which only Python's `json` writes."""
        if not data:
            problem = "it is empty"
        elif data.startswith(b"\xef\xbb\xbf"):
            problem = f"a byte order mark at {position(data, 0)}; send UTF-8 without one"
        elif (encoding := detect_encoding(data[:4])) != "utf-8" and _opens_like_json(data, encoding):
            problem = f"it is {encoding.upper()} from {position(data, 0)}; send UTF-8"
        elif number and self.python_number:
            problem = f"{self.python_number} at {position(data, number.start())}; write null or a string instead"
        else:
            problem = f"{problem} at {position(data, offset)}"
        super().__init__(f"is not JSON: {problem}")


class OverLimit(Unreadable):
    pass


def position(data: bytes, offset: int) -> str:
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    return f"line {line}, column {column} (byte {offset})"


def _opens_like_json(data: bytes, encoding: str) -> bool:
    """Any binary format with a zero among its first bytes would otherwise be called UTF-16."""
    return data[:256].decode(encoding, "replace").lstrip().startswith(("{", "[", '"'))
