"""Delivering records to an HTTP sink, as CloudEvents in binary mode."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

import httpx

from serving.http.client import Proxies
from serving.http.errors import UpstreamError
from serving.http.urls import Url
from serving.pod.agent.logger.records import Record, Source, rfc3339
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
    def __init__(self, url: Url, source: Source, tls: ssl.SSLContext | None) -> None:
        self._url = url
        self._target = httpx.URL(str(url), raw_path=url.target)
        self._client = httpx.AsyncClient(
            verify=tls or ssl.create_default_context(),
            # httpx's own reading of no_proxy knows no address ranges, which is how clusters exempt their Services.
            trust_env=False,
            proxy=_proxy_to(url),
            # The logger's workers limit the connections. One is dropped before uvicorn would close it, after 5 s.
            limits=httpx.Limits(max_connections=None, keepalive_expiry=3),
            timeout=httpx.Timeout(None, connect=10),
            follow_redirects=True,
            max_redirects=10,
        )
        attributes = {
            "specversion": "1.0",
            "source": source.uri,
            "inferenceservicename": source.inference_service,
            "namespace": source.namespace,
            "component": source.component,
            "endpoint": source.endpoint,
        }
        if source.annotations:
            attributes["annotations"] = _compact(source.annotations)
        self._fixed = [(f"ce-{name}".encode(), value.encode()) for name, value in attributes.items()]
        self._fixed += _credentials(b"authorization", url)

    async def deliver(self, records: Sequence[Record]) -> None:
        for record in records:
            headers = [
                *self._fixed,
                (b"ce-id", record.id.encode()),
                (b"ce-type", record.type.encode()),
                (b"ce-time", rfc3339(record.time).encode()),
                (b"ce-recordedtime", rfc3339(time.time()).encode()),
                (b"ce-metadata", _compact(record.metadata).encode()),
            ]
            if record.content_type:
                headers.append((b"content-type", record.content_type.encode()))
            # httpx refuses a value that ends in white space, which a caller may send.
            trimmed = [(name, value.strip()) for name, value in headers]
            request = httpx.Request("POST", self._target, headers=trimmed, content=record.payload)
            async with asyncio.timeout(_DELIVERY_SECONDS):
                status = await self._send(request)
            if not httpx.codes.is_success(status):
                raise UpstreamError(f"{self._url} answered {status}")

    async def _send(self, request: httpx.Request) -> int:
        try:
            async with aclosing(await self._client.send(request, stream=True)) as response:
                async for _ in response.aiter_raw():  # Read so that the connection can be used again, but not held.
                    pass
        except httpx.HTTPError as error:
            raise UpstreamError(f"no answer from {self._url}: {str(error) or type(error).__name__}") from error
        return response.status_code


def _proxy_to(url: Url) -> httpx.Proxy | None:
    proxy = Proxies(os.environ).to(url.origin)
    return httpx.Proxy(str(proxy), headers=_credentials(b"proxy-authorization", proxy)) if proxy else None


def _credentials(header: bytes, url: Url) -> list[tuple[bytes, bytes]]:
    return [(header, url.credentials)] if url.credentials else []


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)
