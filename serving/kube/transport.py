"""HTTP to the API server: authentication, the rate limit, retries, and turning a refusal into an exception."""

import asyncio
import platform
import socket
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.metadata import version
from typing import NamedTuple

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from serving.kube.credentials import Credentials
from serving.kube.errors import ApiError, Expired, KubeError, NotLeading, Unreachable, error_for, is_unavailable
from serving.kube.outage import OutageMonitor
from serving.kube.rates import TokenBucket

JSON = "application/json"
_RETRIES = 10
_PROBE_SECONDS = 3
# TCP repeats a lost SYN ever more slowly, so a longer attempt could miss the server's return.
_CONNECT_SECONDS = 10
_NO_ANSWER = (aiohttp.ClientError, OSError, TimeoutError)
_CUT_SHORT = (aiohttp.ServerDisconnectedError, aiohttp.ClientPayloadError, ConnectionResetError)


class _Request(NamedTuple):
    method: str
    url: URL
    timeout: float
    body: bytes | None = None
    headers: Mapping[str, str] | None = None


class _FencedBody(aiohttp.BytesPayload):
    """Calls the fence as the bytes go to the socket: any earlier, and the process could stall while it connects."""

    def __init__(self, body: bytes, fence: Callable[[], None]) -> None:
        super().__init__(body)
        self._fence = fence

    async def write_with_length(self, writer: AbstractStreamWriter, content_length: int | None) -> None:
        self._fence()
        await super().write_with_length(writer, content_length)


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A watch is silent for minutes by nature. Without probes, one whose API server has vanished looks the same."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 3), ("TCP_KEEPINTVL", 3), ("TCP_KEEPCNT", 10)):
        if hasattr(socket, name):  # macOS lacks the first.
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


class Transport:
    def __init__(self, credentials: Credentials, *, limit: TokenBucket | None = None, timeout: float = 60) -> None:
        self.credentials = credentials
        self.fence: Callable[[], None] | None = None
        """Called before each write. It raises NotLeading to forbid the write."""
        self.requests: Counter[tuple[str, str]] = Counter()
        """How many requests have ended, by status code and method."""
        self.outages = OutageMonitor(self._is_ready)
        self._last_succeeded = False
        self._limit = limit
        self._timeout = timeout
        self._session = aiohttp.ClientSession(
            # Each watch holds a connection for minutes, so a cap on connections would starve the other requests.
            connector=aiohttp.TCPConnector(
                ssl=credentials.tls, limit=0, keepalive_timeout=60, socket_factory=_probing_socket
            ),
            headers={"User-Agent": f"salver/{version('salver')} ({sys.platform}/{platform.machine()})"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=credentials.proxy,
        )

    async def close(self) -> None:
        await self.outages.close()
        await self._session.close()

    async def send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """The body of a successful answer."""
        request, attempt = _Request(method, self._url(path, params), self._timeout, body, headers), 0
        while True:
            try:
                async with self._open(request) as response:
                    return await response.read()
            except Unreachable as error:
                # A write that was cut short may have happened, so only a read is safe to repeat.
                attempt += 1
                if method != "GET" or attempt > _RETRIES or not isinstance(error.__cause__, _CUT_SHORT):
                    raise

    def open(
        self, method: str, path: str, params: Mapping[str, str] | None = None, *, timeout: float | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """A successful answer whose body has yet to be read."""
        return self._open(_Request(method, self._url(path, params), timeout or self._timeout))

    def _url(self, path: str, params: Mapping[str, str] | None = None) -> URL:
        url = URL(self.credentials.server + path, encoded=True)
        return url.extend_query(params) if params else url

    @asynccontextmanager
    async def _open(self, request: _Request) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._succeed(request) as response:
                yield response
        except _NO_ANSWER as error:
            self.requests["<error>", request.method] += 1
            self._suspect_outage()
            raise self._explain(error) from error

    async def _succeed(self, request: _Request) -> aiohttp.ClientResponse:
        retries, reauthenticated = 0, False
        while True:
            if self._limit and (wait := self._limit.reserve()):
                await asyncio.sleep(wait)
            response = await self._attempt(request)
            self.requests[str(response.status), request.method] += 1
            if response.status < 300:
                self._last_succeeded = True
                return response
            if response.status >= 500:
                self._suspect_outage()
            async with response:
                error = _refusal(response.status, await response.read())
            pause = response.headers.get("Retry-After", "")
            if error.code == 401 and not reauthenticated:
                self.credentials.authorization.refused()
                reauthenticated = True
            elif is_unavailable(error) and not isinstance(error, Expired) and pause.isdecimal() and retries < _RETRIES:
                retries += 1
                await self.outages.sleep(int(pause))
            else:
                raise error

    async def _attempt(self, request: _Request) -> aiohttp.ClientResponse:
        method, url, timeout, body, headers = request
        headers = headers or {}
        if authorization := await self.credentials.authorization.header():
            headers = {**headers, "Authorization": authorization}
        data: bytes | _FencedBody | None = body
        if self.fence and method != "GET":
            self.fence()
            data = _FencedBody(body or b"", self.fence)
        return await self._session.request(
            method,
            url,
            data=data,
            headers=[*headers.items(), *self.credentials.impersonation],
            timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=min(timeout, _CONNECT_SECONDS)),
            server_hostname=self.credentials.server_name,
            allow_redirects=False,
        )

    def _suspect_outage(self) -> None:
        self._last_succeeded = False
        if not self._session.closed:
            self.outages.suspect()

    async def _is_ready(self) -> bool:
        try:
            async with await self._attempt(_Request("GET", self._url("/readyz"), _PROBE_SECONDS)) as response:
                await response.read()
        except (*_NO_ANSWER, KubeError):
            return False
        # A server that is starting forbids everything. But a proxy may withhold this path for good.
        return response.status == 200 or (response.status in (401, 403, 404) and self._last_succeeded)

    def _explain(self, error: Exception) -> KubeError:
        if isinstance(error.__cause__, NotLeading):
            return NotLeading(str(error.__cause__))
        cause = "it timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        return Unreachable(f"no answer from the API server at {self.credentials.server}: {cause}")


def _refusal(code: int, body: bytes) -> ApiError:
    try:
        return error_for(code, msgspec.json.decode(body, type=dict))
    except msgspec.DecodeError:
        # A proxy's error page, or the plain 404 for an API group that is not served.
        text = body[:300].decode(errors="replace").strip()
        return error_for(code, {"message": f"the API server answered {code}: {text}"})
