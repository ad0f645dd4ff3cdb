"""Reading a file's bytes over HTTP exactly as they are sent, whole or from the middle."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context

from serving.storage.errors import DownloadError, Refused, StartAgain
from serving.storage.folder import Readable
from serving.storage.job import CONNECT_SECONDS, READ_SECONDS
from serving.storage.trust import usual_bundle

TIMEOUT = (CONNECT_SECONDS, READ_SECONDS)
CHANGED = "a file changed during the download"

S = TypeVar("S", bound=requests.Session)


class Busy(Exception):
    """The server may answer if it is asked again."""


class _Pool(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        # Each connection would otherwise hold its own copy of every authority, which is about a megabyte.
        super().init_poolmanager(*arguments, **options, ssl_context=create_urllib3_context())


@functools.cache
def _pool(bundle: str) -> HTTPAdapter:
    return _Pool(pool_maxsize=32)


def pooled(session: S) -> S:
    """The session, on connections that all downloads share."""
    session.verify = usual_bundle()
    for scheme in ("http://", "https://"):
        session.mount(scheme, _pool(session.verify))
    return session


def get(session: requests.Session, url: str, headers: Mapping[str, str]) -> requests.Response:
    """The caller closes it. Its `raw` decodes nothing."""
    headers = {"Accept-Encoding": "identity", **headers}
    # The environment's bundle would outrank the session's own, but not the request's.
    return session.get(url, headers=headers, stream=True, timeout=TIMEOUT, verify=session.verify)


def require_success(response: requests.Response) -> None:
    if response.status_code == 200:
        return
    response.close()
    answer = f"the server answered {response.status_code} {response.reason}".strip()
    if response.status_code in (408, 429, 500, 502, 503, 504):
        raise Busy(answer)
    raise Refused(answer) if 400 <= response.status_code < 500 else DownloadError(answer)


def media_type_of(header: str | None) -> str:
    return (header or "").partition(";")[0].strip().lower()


def range_header(part: range) -> str:
    return f"bytes={part.start}-{part.stop - 1}"


def require_part(content_range: str | None, part: range, size: int | None) -> None:
    """A server may ignore a range, or answer with another. A shorter one will do."""
    given = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", (content_range or "").strip())
    if not given or int(given[1]) != part.start:
        raise StartAgain("the server does not send the part of a file that it is asked for")
    if given[2] not in ("*", str(size)):
        raise StartAgain(CHANGED)


@contextmanager
def read(
    session: requests.Session,
    url: str,
    size: int | None,
    part: range | None,
    *,
    headers: Mapping[str, str],
    same: Mapping[str, str | None],
) -> Iterator[Readable]:
    """`same` has the headers that show a file's version, each with the value that it had at first."""
    with get(session, url, {**headers, **({"Range": range_header(part)} if part else {})}) as response:
        if response.status_code != 206 or not part:
            try:
                require_success(response)
            except Refused as refusal:
                raise StartAgain(str(refusal)) from refusal
        for name, value in same.items():
            if value is not None and response.headers.get(name, value).strip('"') != value.strip('"'):
                raise StartAgain(CHANGED)
        if part:
            require_part(response.headers.get("Content-Range"), part, size)
        yield response.raw
