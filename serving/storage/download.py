"""Fetching a `storageUri` into a folder, for the storage initializer and the agent alike. Everything here blocks."""

import logging
import re
from urllib.parse import urlsplit

from serving.storage.errors import Abandoned, DownloadError, StartAgain, describe
from serving.storage.folder import Folder
from serving.storage.objects import fetch_objects
from serving.storage.settings import is_true

log = logging.getLogger(__name__)

_RESTART_SECONDS = (0.1, 0.5, 2.0)
_AZURE_HOST = re.compile(r".+\.(?:(blob|file)\.core\.windows\.net|z\d\d?\.(blob|file)\.storage\.azure\.net)")


def download(uri: str, folder: Folder) -> None:
    """Raises DownloadError, or Abandoned. After either, the folder holds nothing of use."""
    try:
        _fetch_one_version(uri, folder)
        if is_true("CONFIDENTIAL_ENABLED"):
            from serving.storage.confidential import decrypt

            with folder.job.working():
                decrypt(folder)
    except (DownloadError, Abandoned):
        raise
    except Exception as error:  # Each SDK has a tree of its own, and all of them mean the same here.
        raise DownloadError(describe(error)) from error


def is_local(uri: str) -> bool:
    return "://" not in uri or uri.startswith("file://")


def _fetch_one_version(uri: str, folder: Folder) -> None:
    for attempt, pause in enumerate((*_RESTART_SECONDS, None)):
        try:
            with folder.job.working():
                # A server that could not send parts is not asked for them again.
                _fetch(uri, folder, in_parts=attempt == 0)
            return
        except StartAgain as reason:
            if pause is None:
                raise
            log.info("Starting a download again: %s", reason)
            folder.job.start_again()
            folder.job.pause(pause)
            folder.clear()


def _fetch(uri: str, folder: Folder, *, in_parts: bool) -> None:
    if is_local(uri):
        from serving.storage.stores.local import link_local

        link_local(uri, folder)
        return

    from serving.storage.trust import trust_mounted_bundle

    trust_mounted_bundle()
    scheme, _, rest = uri.partition("://")
    bucket, _, path = rest.partition("/")
    match scheme:
        case "s3" | "gs" if not bucket:
            raise DownloadError("the URI names no bucket")
        case "s3":
            from serving.storage.stores.s3 import S3Bucket

            fetch_objects(S3Bucket(bucket), path, folder, in_parts=in_parts)
        case "gs":
            from serving.storage.stores.google import GoogleBucket

            fetch_objects(GoogleBucket(bucket), path, folder, in_parts=in_parts)
        case "hdfs" | "webhdfs":
            from serving.storage.stores.hdfs import Hdfs

            fetch_objects(Hdfs(folder.scratch), rest, folder, in_parts=in_parts)
        case "hf":
            from serving.storage.stores.hugging_face import fetch_snapshot

            fetch_snapshot(rest, folder)
        case "http" | "https":
            _fetch_url(uri, folder, in_parts=in_parts)
        case _:
            raise DownloadError(
                "the URI must be a path, or start with s3://, gs://, hf://, hdfs://, webhdfs://, https://, http:// "
                "or file://"
            )


def _fetch_url(uri: str, folder: Folder, *, in_parts: bool) -> None:
    url = urlsplit(uri)
    try:
        _ = url.port
    except ValueError:
        # The libraries' own messages would quote the start of the password.
        raise DownloadError("the URL has no valid port. In a password, write / as %2F, ? as %3F and # as %23") from None
    if azure := _AZURE_HOST.fullmatch(url.hostname or ""):
        from serving.storage.stores.azure import BlobContainer, FileShare

        store = BlobContainer(url) if "blob" in azure.groups() else FileShare(url)
        fetch_objects(store, store.path, folder, in_parts=in_parts)
    elif url.path.rstrip("/").endswith(".git"):
        from serving.storage.stores.git import fetch_repository

        fetch_repository(url, folder, in_parts=in_parts)
    else:
        from serving.storage.stores.web import fetch_file

        fetch_file(uri, folder, in_parts=in_parts)
