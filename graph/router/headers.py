"""Which of a caller's headers the steps are sent."""

import logging
import re
import warnings
from functools import lru_cache

from graph.router.results import JSON_TYPE
from serving.http.headers import HOP_BY_HOP, Headers, encode_headers, end_to_end, first

log = logging.getLogger(__name__)

TRACE_CONTEXT = frozenset({b"traceparent", b"tracestate"})

# The router reads and rewrites bodies, so what describes the caller's own body or connection is untrue of a step's.
_NEVER = HOP_BY_HOP | {b"host", b"accept-encoding", b"content-encoding"}
_LONGEST_NAME = 256
_DEFAULT = [(b"content-type", JSON_TYPE)]
_NONE_CHOSEN = (_DEFAULT, encode_headers(_DEFAULT))

_POSIX_CLASSES = {"alnum": "a-z0-9", "alpha": "a-z", "digit": "0-9", "lower": "a-z", "upper": "a-z", "word": r"\w"}


class Propagation:
    """`patterns` is PROPAGATE_HEADERS: regular expressions, split on commas, that may match anywhere in a name."""

    def __init__(self, patterns: str) -> None:
        self._patterns = [pattern for text in patterns.split(",") if (pattern := _compile(text.strip()))]
        self._is_wanted = lru_cache(maxsize=512)(self._decide) if self._patterns else TRACE_CONTEXT.__contains__

    def select(self, received: Headers) -> tuple[Headers, bytes]:
        """The steps' headers, and the same encoded."""
        is_wanted = self._is_wanted
        for name, _ in received:
            if is_wanted(name):
                break
        else:
            return _NONE_CHOSEN
        chosen = [header for header in end_to_end(received) if is_wanted(header[0])]
        if first(chosen, b"content-type") is None:
            chosen += _DEFAULT
        return chosen, encode_headers(chosen)

    def _decide(self, name: bytes) -> bool:
        if name in _NEVER or len(name) > _LONGEST_NAME:
            return False
        return name in TRACE_CONTEXT or any(pattern.search(name) for pattern in self._patterns)


def _compile(text: str) -> re.Pattern[bytes] | None:
    """Python reads RE2's syntax, but for the two forms that are rewritten here."""
    if not text:
        return None
    source = re.sub(r"\[:(\w+):\]", lambda match: _POSIX_CLASSES.get(match[1], match[0]), text.replace(r"\z", r"\Z"))
    try:
        with warnings.catch_warnings(action="error"):
            return re.compile(source.encode(), re.IGNORECASE)
    except (re.error, Warning, UnicodeError, OverflowError) as error:
        log.warning("PROPAGATE_HEADERS: skipping %r, which is not a regular expression: %s", text, error)
        return None
