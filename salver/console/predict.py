"""Sends a trial prediction on the page's behalf."""

import asyncio
import json
import time
from urllib.parse import urlsplit

import httpx

from salver.errors import UserError
from salver.local.endpoint import Endpoint, find_host, gateway_port_of, locate, name_in_requests, request_path
from salver.local.home import Home
from salver.local.ports import LOOPBACK
from salver.local.sample_request import sample_request
from salver.sent_key import authorization
from serving.api.access import access_mode
from serving.api.own_annotations import SAMPLE_REQUEST
from serving.api.status import ServingObject
from serving.http.httpx_client import AsyncClient
from serving.kube.client import Client
from serving.kube.objects import Manifest, annotations_of, key_of

MAX_BODY = 1 << 20
"""Of a request, and of what is shown of an answer."""

_TIMEOUT = 120
_V1_SAMPLE = '{"instances": [[1.0, 2.0, 3.0, 4.0]]}'
_V2_SAMPLE = '{"inputs": [{"name": "input-0", "shape": [1, 4], "datatype": "FP32", "data": [1.0, 2.0, 3.0, 4.0]}]}'


async def first_request(client: Client, resource: ServingObject) -> Manifest:
    """What the box starts with: the resource's sample, or else the shape of a request in its protocol."""
    endpoint = await _endpoint(client, resource)
    body = annotations_of(resource).get(SAMPLE_REQUEST, "").strip()
    # Making one up sends requests to the model, which opening a page must not do on a shared cluster.
    if endpoint and gateway_port_of(client):
        body = await sample_request(client, resource, endpoint) or ""
    path = request_path(resource, body.encode())
    return {"url": endpoint.url if endpoint else "", "path": path, "body": body or _shape(resource, path)}


async def predict(client: Client, resource: ServingObject, path: str, body: bytes, key: bytes | None) -> Manifest:
    """Raises UserError. The user's cluster credentials are never sent along."""
    if (endpoint := await _endpoint(client, resource)) is None:
        raise UserError(f"{resource['kind']} {key_of(resource).name} has no URL yet.")
    url, headers = endpoint.url, httpx.Headers({"Content-Type": "application/json", **endpoint.headers})
    headers.update(authorization(key if endpoint.needs_key else None))
    http = AsyncClient(timeout=None, trust_env=urlsplit(url).hostname not in (LOOPBACK, "localhost"))
    began, received = time.monotonic(), bytearray()
    try:
        async with (
            http,
            asyncio.timeout(_TIMEOUT),
            http.stream("POST", url + path, content=body, headers=headers) as response,
        ):
            async for chunk in response.aiter_bytes():
                received += chunk
                if len(received) > MAX_BODY:
                    break
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise UserError(f"No answer from {url}: {str(error) or 'it timed out'}.") from error
    return {
        "path": path,
        "status": response.status_code,
        "milliseconds": round(1000 * (time.monotonic() - began)),
        "timing": response.headers.get("Server-Timing", ""),
        "retryAfter": response.headers.get("Retry-After", ""),
        "body": received[:MAX_BODY].decode(errors="replace"),
        "truncated": len(received) > MAX_BODY,
    }


def _shape(resource: ServingObject, path: str) -> str:
    if path.endswith("/chat/completions"):
        return json.dumps({"model": name_in_requests(resource), "messages": [{"role": "user", "content": "Hello"}]})
    return _V2_SAMPLE if path.startswith("/v2/") else _V1_SAMPLE


async def _endpoint(client: Client, resource: ServingObject) -> Endpoint | None:
    """The local gateway on the local cluster, and elsewhere the URL in the status, as any caller would use."""
    if gateway_port_of(client):
        return await locate(client, resource, Home.current())
    host = await find_host(client, resource)
    url = host.get("status", {}).get("url") if host else None
    return Endpoint(url.removesuffix("/"), None, access_mode(host) == "keys") if host and url else None
