"""Delivering records to an HTTP sink, as CloudEvents in binary mode."""

import asyncio
import os
import ssl
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from serving.http.budget import Share
from serving.http.client import Client
from serving.http.errors import UpstreamError
from serving.http.headers import Headers, encode_headers
from serving.http.pool import Pool
from serving.http.urls import Url
from serving.pod.agent.logger.records import Record, Source, compact_json, rfc3339
from serving.text import decode_text

CERTIFICATE_FOLDER = Path("/etc/tls/logger")
_DELIVERY_SECONDS = 30


def tls_context(ca_file: str, *, skip_verify: bool) -> ssl.SSLContext:
    """A readable CA file replaces the system's roots. Raises ssl.SSLError if it holds no certificate."""
    try:
        authority = decode_text((CERTIFICATE_FOLDER / ca_file).read_bytes(), "ignore")
    except OSError:
        authority = ""
    context = ssl.create_default_context(cadata=authority.encode("ascii", "ignore").decode() or None)
    if skip_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class EventSink:
    def __init__(self, url: Url, source: Source, tls: ssl.SSLContext | None, *, with_status: bool) -> None:
        self._url = url
        self._client = Client(Pool(tls=tls), os.environ)
        self._route = self._client.route(url)
        self._with_status = with_status
        attributes = {
            "specversion": "1.0",
            "source": source.uri,
            "inferenceservicename": source.inference_service,
            "namespace": source.namespace,
            "component": source.component,
            "endpoint": source.endpoint,
        }
        if source.annotations:
            attributes["annotations"] = compact_json(source.annotations)
        self._fixed = [(f"ce-{name}".encode(), value.encode()) for name, value in attributes.items()]

    async def deliver(self, records: Sequence[Record], share: Share) -> None:
        for record in records:
            try:
                async with asyncio.timeout(_DELIVERY_SECONDS):
                    status = await self._post(self._headers(record), record.payload, share)
            except (UpstreamError, TimeoutError) as error:
                raise UpstreamError(f"no answer from {self._url}: {str(error) or 'timed out'}") from None
            if not 200 <= status < 300:
                raise UpstreamError(f"{self._url} answered {status}")

    def _headers(self, record: Record) -> Headers:
        headers = [
            *self._fixed,
            (b"ce-id", record.id.encode()),
            (b"ce-type", record.type.encode()),
            (b"ce-time", rfc3339(record.time).encode()),
            (b"ce-recordedtime", rfc3339(time.time()).encode()),
            (b"ce-metadata", compact_json(record.metadata).encode()),
        ]
        if record.status and self._with_status:
            headers.append((b"ce-status", b"%d" % record.status))
        if record.content_type:
            headers.append((b"content-type", record.content_type.encode()))
        if record.codings:
            headers.append((b"content-encoding", b", ".join(record.codings)))
        return headers

    async def _post(self, headers: Headers, payload: bytes, share: Share) -> int:
        head = b"%b%bcontent-length: %d\r\n\r\n" % (self._route.opening, encode_headers(headers), len(payload))
        reply = await self._client.pool.send(self._route.origin, head, payload, share)
        with closing(await self._client.follow(reply, self._url, headers, payload)) as reply:
            async for _ in reply:  # Read so that the connection can be used again, but not held.
                pass
        return reply.status
