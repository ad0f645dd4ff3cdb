"""Calling the service that a step names."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import closing
from time import monotonic

from graph.router.mesh import Mesh
from graph.router.results import Call, Result, Runner, failure
from serving.access.keys import KEY_NEEDED
from serving.http.client import REDIRECTS, Client, Route
from serving.http.codings import codings_of, decode
from serving.http.errors import BodyTooLarge, HttpError, Unavailable, UpstreamError
from serving.http.headers import Headers, encode_headers, first, without
from serving.http.messages import Reply
from serving.http.meter import Meter
from serving.http.urls import parse_url

log = logging.getLogger(__name__)

_STREAM_TYPES = (b"text/event-stream", b"application/x-ndjson", b"application/jsonl", b"application/json-seq")
_RETRIED_STATUSES = frozenset({502, 503, 504})


class Service:
    """One attempt: a POST, and the redirects that follow from it."""

    def __init__(
        self,
        label: str,
        url: str,
        *,
        timeout: float,
        body_limit: int,
        client: Client,
        mesh: Mesh,
        authorizations: Callable[[], Sequence[bytes]] | None,
    ) -> None:
        self._label, self._url, self._client = label, url, client
        self._timeout, self._body_limit = timeout, body_limit
        self._route = client.route(parse_url(url))
        self._mesh = mesh if self._route.url.origin.tls else None
        self._authorizations = authorizations
        self._quiet_until = 0.0

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        if self._mesh:
            await self._ask_mesh(self._mesh)
        try:
            if self._timeout <= 0:
                return await self._exchange(call, body, last)
            async with asyncio.timeout(self._timeout):
                return await self._exchange(call, body, last)
        except TimeoutError:
            return self._fail(f"no answer within {self._timeout:g} s", 504)
        except BodyTooLarge:
            return self._fail(f"its answer is larger than the limit of {self._body_limit} bytes")
        except UpstreamError as error:
            return self._fail(str(error))

    async def _exchange(self, call: Call, body: bytes, last: bool) -> Result:
        granted = self._authorizations() if self._authorizations else ()
        if granted:
            reply = await self._send_with_key(call, body, granted)
        else:
            reply = await self._send(call, call.headers, call.encoded_headers, body)
        result = await self._read(reply, call, last)
        if result.status == 401 and (granted or self._lacks_grant(call, result)):
            # Passed on, it would blame the caller's key.
            call.share.release(len(result.body))
            raise UpstreamError("it takes no key that the graph has; `salver keys create --graph` grants one")
        return result

    def _lacks_grant(self, call: Call, refusal: Result) -> bool:
        """Until its grant, a protected service has no file, just like an open one. Only the answer tells them apart."""
        if self._authorizations is None or first(call.headers, b"authorization"):
            return False
        return KEY_NEEDED.encode() in refusal.body

    async def _read(self, reply: Reply, call: Call, last: bool) -> Result:
        content_type = encoded = None
        for name, value in reply.headers:
            if name == b"content-type":
                content_type = content_type or value
            elif name == b"content-encoding":
                encoded = True
        if reply.complete and not encoded:
            return Result(reply.status, reply.take(self._body_limit), content_type, headers=reply.headers)
        if last and 200 <= reply.status < 300 and self._passes_on(content_type or b""):
            return Result(reply.status, b"", content_type, stream=reply, headers=reply.headers)
        with closing(reply):
            answer = await reply.read(self._body_limit)
        if codings := codings_of(reply.headers):
            answer = await self._decode(answer, codings, call)
        return Result(reply.status, answer, content_type, headers=reply.headers)

    def _passes_on(self, content_type: bytes) -> bool:
        """Whether such an answer goes to the caller as it arrives."""
        return content_type.lower().startswith(_STREAM_TYPES)

    def _route_of(self, call: Call) -> Route:
        return self._route

    def _failure(self, cause: str, status: int) -> Result:
        """KServe's router has one status for all of these."""
        return failure(cause)

    async def _send(self, call: Call, headers: Headers, encoded_headers: bytes, body: bytes) -> Reply:
        route = self._route_of(call)
        if route.url.credentials and first(headers, b"authorization"):
            route = self._client.route(route.url._replace(credentials=None))
        head = b"%b%bcontent-length: %d\r\n\r\n" % (route.opening, encoded_headers, len(body))
        reply = await self._client.pool.send(route.origin, head, body, call.share)
        return await self._client.follow(reply, route.url, headers, body) if reply.status in REDIRECTS else reply

    async def _send_with_key(self, call: Call, body: bytes, granted: Sequence[bytes]) -> Reply:
        """In a rotation, the service's pods may hear of either key first. A 401 has not reached the model."""
        own, *later = granted
        headers = [*without(call.headers, b"authorization"), (b"authorization", own)]
        reply = await self._send(call, headers, encode_headers(headers), body)
        if reply.status != 401 or not later:
            return reply
        reply.close()
        return await self._send_with_key(call, body, later)

    async def _decode(self, answer: bytes, codings: list[bytes], call: Call) -> bytes:
        try:
            return await decode(answer, codings, call.share, self._body_limit, answer=True)
        except (BodyTooLarge, Unavailable):
            raise
        except HttpError as error:
            raise UpstreamError(f"its answer cannot be read: {error}") from None
        finally:
            call.share.release(len(answer))

    async def _ask_mesh(self, mesh: Mesh) -> None:
        if await mesh.is_present():
            self._route = self._client.route(parse_url("http:" + self._url.partition(":")[2]))
        self._mesh = None

    def _fail(self, why: str, status: int = 502) -> Result:
        cause = f"{self._label} ({self._route.url}) failed: {why}"
        # An outage under load would otherwise write thousands of equal lines a second. The metrics count them all.
        if (now := monotonic()) >= self._quiet_until:
            self._quiet_until = now + 1
            log.warning("%s", cause)
        return self._failure(cause, status)


class Retrying:
    """Tries again, after a short and growing pause, when there was no answer or one that says "not now"."""

    def __init__(self, attempt: Runner, retries: int, meter: Meter) -> None:
        self._attempt, self._retries, self._meter = attempt, retries, meter

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        result = await self._attempt.run(call, body, last)
        for retry in range(self._retries):
            if result.answered and result.status not in _RETRIED_STATUSES:
                break
            call.share.release(len(result.body))
            del result
            await asyncio.sleep(min(0.05 * 2**retry, 1) * random.uniform(0.5, 1))
            self._meter.count_retry()
            result = await self._attempt.run(call, body, last)
        return result
