"""Fetching a `storageUri` into a folder. Everything here blocks, and runs in a thread.

kserve-storage is not used: it lets an object's key climb out of the folder, takes `m10/` for part of `m1`, and starts
a pool of processes for every model.
"""

import functools
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import unquote

import httpx

from serving.storage.archives import unpack
from serving.storage.buckets import ReadableBucket, open_readable_bucket
from serving.storage.folder import DownloadError, Folder

_ARCHIVE_TYPES = {
    f"application/{subtype}" for subtype in ("zip", "x-zip-compressed", "x-tar", "x-gtar", "x-gzip", "gzip")
}
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
_MOST_REDIRECTS = 10


def download(uri: str, folder: Folder) -> None:
    scheme, _, rest = uri.partition("://")
    if scheme in ("http", "https"):
        _download_url(httpx.URL(uri), folder)
    elif scheme in ("s3", "gs"):
        bucket, _, path = rest.partition("/")
        _download_objects(open_readable_bucket(scheme, bucket), path.rstrip("/"), folder)
    else:
        raise DownloadError("the URI must start with s3://, gs://, https:// or http://")


def _download_objects(bucket: ReadableBucket, path: str, folder: Folder) -> None:
    prefix = f"{path}/" if path else ""
    keys = [key for key in bucket.keys(prefix) if not key.endswith("/")]
    for key in keys:
        with folder.create(key.removeprefix(prefix).lstrip("/")) as target:
            if not bucket.read(key, target):
                raise DownloadError(f"the object {key!r} was deleted during the download")
    if keys:
        return
    if not path:
        raise DownloadError("the bucket is empty")

    is_archive = path.endswith(_ARCHIVE_SUFFIXES)
    with folder.create_archive() if is_archive else folder.create(path.rpartition("/")[2]) as target:
        if not bucket.read(path, target):
            raise DownloadError("the bucket has no object at or under that path")
    if is_archive:
        unpack(folder)


def _download_url(url: httpx.URL, folder: Folder) -> None:
    with _get(url) as response:
        if response.status_code != 200:
            raise DownloadError(f"the server answered {response.status_code} {response.reason_phrase}")
        folder.require_room(int(response.headers.get("content-length", 0)))
        is_archive = response.headers.get("content-type", "").partition(";")[0].strip().lower() in _ARCHIVE_TYPES
        with folder.create_archive() if is_archive else folder.create(_file_name(url)) as target:
            for chunk in response.iter_bytes():
                target.write(chunk)
    if is_archive:
        unpack(folder)


def _file_name(url: httpx.URL) -> str:
    segment = url.raw_path.decode().partition("?")[0].rpartition("/")[2]
    # Object stores put whole keys in one segment, with the slashes encoded.
    if name := unquote(segment).rpartition("/")[2]:
        return name
    raise DownloadError("the URL names no file, and the answer is not an archive")


@contextmanager
def _get(url: httpx.URL) -> Iterator[httpx.Response]:
    """Redirects are followed here, because httpx would carry one host's secret headers to the next."""
    for _ in range(_MOST_REDIRECTS):
        request = _client().build_request("GET", url, headers=_headers_for(url.host))
        with closing(_client().send(request, stream=True)) as response:
            if response.next_request is None:
                yield response
                return
            url = response.next_request.url
    raise DownloadError(f"the server redirected more than {_MOST_REDIRECTS} times")


def _headers_for(host: str) -> dict[str, str]:
    variable = f"{host}-headers"
    try:
        headers = json.loads(os.environ.get(variable) or "{}")
    except ValueError:
        headers = None
    # The text is a secret, so neither it nor a library's complaint about it may reach the message.
    if isinstance(headers, dict) and all(isinstance(value, str) and value.isprintable() for value in headers.values()):
        return {name: value.strip() for name, value in headers.items()}
    raise DownloadError(f"the variable {variable} must hold a JSON object of header names and one-line values")


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client(timeout=httpx.Timeout(30, connect=15))
