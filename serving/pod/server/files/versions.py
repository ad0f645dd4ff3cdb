"""Which version of a library wrote a file, and what to say when this server has another."""

import re

from serving.pod.server.formats import Format, LoadError, import_library

SKLEARN_VERSION = re.compile(rb"_sklearn_version.{1,12}?(\d+)\.(\d+)(?:\.(\d+))?[^\d.]", re.DOTALL)
XGBOOST_VERSION = re.compile(rb'"version"\s*:\s*\[\s*(\d+),\s*(\d+),\s*(\d+)\s*\]')


def version_in(data: bytes | memoryview, pattern: re.Pattern[bytes]) -> str | None:
    found = pattern.search(data)
    return b".".join(filter(None, found.groups())).decode() if found else None


def version_note(format_: Format, saved: str | None) -> str:
    if saved is None:
        return ""
    try:
        installed = import_library(format_)
    except LoadError:
        return ""  # The missing library is the cause to report.
    if re.match(rf"{re.escape(saved)}(?!\d)", installed):
        return ""
    return (
        f"It was saved by {format_.library} {saved}, and this server has {installed}: "
        f"save it again with {installed}, or serve it with {saved}."
    )
