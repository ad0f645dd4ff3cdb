"""Delivering batches of records to blob storage, one object for each."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

import httpx
import msgspec

from serving.http.budget import Share
from serving.pod.agent.logger.formats import COPIES, EXTENSION_HEADER, Document, document, encode, extension_of
from serving.pod.agent.logger.records import Record, Source
from serving.pod.agent.options import Options
from serving.storage.buckets import BucketError, open_bucket

SCHEMES = ("s3", "gs", "abfs")
_MARSHAL_SECONDS = 30
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]|^\.")


class BlobSink:
    """With no `marshaller_url`, batches are encoded in this process."""

    def __init__(self, options: Options, source: Source, marshaller_url: str | None) -> None:
        url, store_path = urlsplit(options.log_url), options.log_store_path
        self._scheme = next(scheme for scheme in SCHEMES if url.scheme.startswith(scheme))
        self._bucket = url.username or url.netloc
        parts = (unquote(url.path), source.namespace, source.inference_service, source.component, store_path)
        self._prefix = "".join(f"{step}/" for part in parts for step in part.split("/") if step not in ("", "."))
        self._options = options
        self._source = source
        self._extension = extension_of(options.log_store_format)
        self._marshaller = (
            (httpx.Client(timeout=_MARSHAL_SECONDS, trust_env=False), marshaller_url) if marshaller_url else None
        )

    async def deliver(self, records: Sequence[Record], share: Share) -> None:
        if not self._options.log_store_path:
            raise BucketError("blob storage needs a path: set the logger's storage.path")
        size, copies = sum(len(record.payload) for record in records), COPIES[self._extension]
        if size > (limit := share.budget.largest_share // (copies + 1)):
            raise BucketError(f"{size} bytes of payload pass the limit of {limit} for one {self._extension} object")
        await share.reserve(copies * size)
        await asyncio.to_thread(self._store, records)

    def _store(self, records: Sequence[Record]) -> None:
        content, extension = self._marshal([document(record, self._source, self._options) for record in records])
        bucket = open_bucket(self._scheme, self._bucket)
        # The caller chooses the id, and may use one twice.
        stem, ending = self._prefix + _safe(records[0].id), f"{records[0].kind}.{_safe(extension)}"
        if bucket.create(f"{stem}-{ending}", content):
            return
        if not bucket.create(f"{stem}-{secrets.token_hex(8)}-{ending}", content, unique=True):
            raise BucketError("the store refuses to create new objects")

    def _marshal(self, documents: list[Document]) -> tuple[bytes, str]:
        if self._marshaller is None:
            return encode(documents, self._extension), self._extension
        client, url = self._marshaller
        response = client.post(
            url, content=msgspec.json.encode(documents), headers={"content-type": "application/json"}
        )
        if not response.is_success:
            raise BucketError(f"the marshaller answered {response.status_code}")
        return response.content, response.headers.get(EXTENSION_HEADER) or "json"


def _safe(text: str) -> str:
    return _UNSAFE.sub("_", text[:128])
