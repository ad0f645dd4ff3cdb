"""One file on a web server."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests

from serving.storage.archives import unpack_if_archive
from serving.storage.errors import DownloadError, StartAgain, describe
from serving.storage.folder import Folder, Readable
from serving.storage.job import STALL_SECONDS
from serving.storage.reading import TIMEOUT, Busy, get, media_type_of, pooled, read, require_success
from serving.storage.settings import headers_in
from serving.storage.transfer import Parallelism, RemoteFile, transfer, version_of

_UNNAMED = "download"
_PROXY_VARIABLES = [spell(f"{scheme}_proxy") for scheme in ("http", "https", "all") for spell in (str.lower, str.upper)]
_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype\s+html|html|head|body|script|meta|title|form)[\s>]",
    re.IGNORECASE | re.DOTALL,
)


class HostSession(requests.Session):
    """Sends each host the headers in its own variable, and carries none of them through a redirect to another."""

    def __init__(self) -> None:
        super().__init__()
        self.max_redirects = 10
        self.hooks["response"].append(_drop_redirect_body)

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = super().prepare_request(request)
        prepared.headers.update(headers_for(prepared.url))
        return prepared

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        """`requests` would search every variable for a proxy, and a pod has several for each Service beside it.

        With 700, that doubles the CPU time of a small download. `trust_env` would turn off .netrc and CA bundles too.
        """
        if not isinstance(verify, str) or any(map(os.environ.get, _PROXY_VARIABLES)):
            return super().merge_environment_settings(url, proxies, stream, verify, cert)
        return {"proxies": proxies or {}, "stream": stream, "verify": verify, "cert": cert or self.cert}

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        for name in headers_for(response.request.url):
            prepared_request.headers.pop(name, None)
        super().rebuild_auth(prepared_request, response)
        if not (response.url.startswith("https:") and str(prepared_request.url).startswith("http:")):
            prepared_request.headers.update(headers_for(prepared_request.url))


def headers_for(url: str | None) -> dict[str, str]:
    return headers_in(f"{urlsplit(url or '').hostname}-headers")


def fetch_file(url: str, folder: Folder, *, in_parts: bool) -> None:
    # Object stores put whole keys in one segment, with the slashes encoded.
    own_name = unquote(urlsplit(url).path).rpartition("/")[2]
    name, session = own_name or _UNNAMED, pooled(HostSession())
    with folder.job.watched(STALL_SECONDS), ExitStack() as stack:
        if not (file := _cached_file(session, url, name, folder)):
            file = _file_of(session, url, stack.enter_context(_first_answer(session, url)), in_parts=in_parts)
        transfer({name: file}, folder, Parallelism(files=1, connections=8))
    if _is_page(folder.path / name):
        raise DownloadError("the server answered with a web page, not a model. It may want credentials")
    if not unpack_if_archive(folder, name, file.media_type) and not own_name:
        raise DownloadError("the URL names no file, and the answer is not an archive")


def _cached_file(session: requests.Session, url: str, name: str, folder: Folder) -> RemoteFile | None:
    """The file, if the cache has its present version. Where HEAD is refused, as at signed URLs, a GET shows that."""
    if not (cached := folder.cached_version()):
        return None
    with suppress(requests.RequestException):
        headers = {"Accept-Encoding": "identity"}
        head = session.head(url, headers=headers, allow_redirects=True, timeout=TIMEOUT, verify=session.verify)
        length = head.headers.get("Content-Length", "")
        file = replace(_file_of(session, url, head, in_parts=False), size=int(length) if length.isdecimal() else None)
        if head.status_code == 200 and version_of({name: file}) == cached:
            return file
    return None


def _first_answer(session: requests.Session, url: str) -> requests.Response:
    try:
        response = get(session, url, {})
        require_success(response)
    except (requests.Timeout, requests.exceptions.SSLError):
        raise
    except (Busy, requests.ConnectionError) as error:
        raise StartAgain(describe(error)) from error
    return response


def _file_of(session: requests.Session, url: str, first: requests.Response, *, in_parts: bool) -> RemoteFile:
    """The first answer supplies the beginning. More is asked for only if it can be told to be of the same file."""
    headers, unread = first.headers, [first]
    size, encoding, validator = first.raw.length_remaining, headers.get("Content-Encoding", ""), _validator(headers)
    same = {name: headers.get(name) for name in ("ETag", "Last-Modified")} | {"Content-Encoding": encoding}

    @contextmanager
    def open_(part: range | None) -> Iterator[Readable]:
        if unread and not (part and part.start):
            with unread.pop():
                yield first.raw
        elif validator:
            with read(session, url, size, part, headers={"If-Range": validator} if part else {}, same=same) as body:
                yield body
        else:
            raise StartAgain("the connection broke, and the server gives no ETag or date by which to resume")

    in_parts = in_parts and bool(validator) and headers.get("Accept-Ranges") == "bytes"
    return RemoteFile(
        size, open_, in_parts, media_type_of(headers.get("Content-Type")), encoding, version=_version(first)
    )


def _version(response: requests.Response) -> str:
    """With the URL that answered, since a redirect may come to lead to another file of the same date."""
    validator = _validator(response.headers)
    if validator and validator == response.headers.get("ETag"):
        return f"{response.url.partition('?')[0]} {validator}"  # The query is often a signature, new each time.
    # A file that changed within this second may change again, and keep its date.
    return f"{response.url} {validator}" if validator and _is_past(validator, response.headers) else ""


def _is_past(date: str, headers: Mapping[str, str]) -> bool:
    try:
        return parsedate_to_datetime(date) < parsedate_to_datetime(headers.get("Date", ""))
    except (ValueError, TypeError):
        return False


def _validator(headers: Mapping[str, str]) -> str | None:
    """A weak ETag, or a date on what is compressed on the way, does not promise the same bytes."""
    if (etag := headers.get("ETag")) and not etag.startswith("W/"):
        return etag
    return None if "Content-Encoding" in headers else headers.get("Last-Modified")


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() not in (".html", ".htm") and bool(_PAGE.match(file.read(4096)))


def _drop_redirect_body(response: requests.Response, **_: Any) -> None:
    """It would be read into memory, however long."""
    if response.is_redirect:
        response.close()
