"""Calling a URL as a general client does: through the environment's proxy, and following redirects."""

import ipaddress
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin

from serving.http.errors import UpstreamError
from serving.http.headers import Headers, encode_headers, first, without
from serving.http.messages import Reply
from serving.http.pool import Pool
from serving.http.urls import Origin, Url, parse_url

REDIRECTS = frozenset({301, 302, 303, 307, 308})
_REDIRECT_LIMIT = 10
_SECRET_HEADERS = (b"authorization", b"cookie", b"cookie2", b"www-authenticate")


class Route(NamedTuple):
    """How to reach a URL, worked out once."""

    url: Url
    origin: Origin
    """Whom to connect to: the URL's server, or a proxy."""
    opening: bytes
    """The request line, and the headers that follow from the URL."""


class Client:
    def __init__(self, pool: Pool, environment: Mapping[str, str]) -> None:
        self.pool = pool
        self._proxies = Proxies(environment)

    def route(self, url: Url, method: bytes = b"POST") -> Route:
        origin, target, headers = url.origin, url.target, [(b"host", url.authority)]
        if url.credentials:
            headers.append((b"authorization", url.credentials))
        if proxy := self._proxies.to(origin):
            if origin.tls:
                origin = origin._replace(via=proxy)
            else:
                origin, target = proxy.origin, b"http://%b%b" % (url.authority, target)
                headers += [(b"proxy-authorization", proxy.credentials)] if proxy.credentials else []
        return Route(url, origin, b"%b %b HTTP/1.1\r\n%b" % (method, target, encode_headers(headers)))

    async def follow(self, reply: Reply, url: Url, headers: Headers, body: bytes) -> Reply:
        """Follow the redirects that start with this reply to a POST. Only 307 and 308 keep the method and body."""
        method, hops = b"POST", 0
        while reply.status in REDIRECTS and (location := first(reply.headers, b"location")):
            reply.close()
            if (hops := hops + 1) > _REDIRECT_LIMIT:
                raise UpstreamError(f"stopped after {_REDIRECT_LIMIT} redirects")
            previous, url = url, _resolve(url, location)
            if url.origin.host != previous.origin.host or (previous.origin.tls and not url.origin.tls):
                headers = without(headers, *_SECRET_HEADERS)
            elif not url.credentials:
                url = url._replace(credentials=previous.credentials)
            if reply.status < 307:
                method, body = b"GET", b""
            route = self.route(url, method)
            head = b"%b%bcontent-length: %d\r\n\r\n" % (route.opening, encode_headers(headers), len(body))
            reply = await self.pool.send(route.origin, head, body, reply.share)
        return reply


class Proxies:
    """`environment` is read for `http_proxy`, `https_proxy` and `no_proxy`, in either case, as Go reads them."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        def variable(name: str) -> str:
            return environment.get(name.upper()) or environment.get(name) or ""

        self._proxies = {False: _proxy(variable("http_proxy")), True: _proxy(variable("https_proxy"))}
        self._exempt = variable("no_proxy").lower().replace(",", " ").split()

    def to(self, origin: Origin) -> Url | None:
        proxy = self._proxies[origin.tls]
        return proxy if proxy and not self._is_direct(origin) else None

    def _is_direct(self, origin: Origin) -> bool:
        try:
            address = ipaddress.ip_address(origin.host)
        except ValueError:
            names = (origin.host, str(origin))
            suffixes = tuple("." + entry.lstrip("*.") for entry in self._exempt)
            exempt = any(name in self._exempt or name.endswith(suffixes) for name in names)
            return exempt or origin.host == "localhost" or "*" in self._exempt
        return address.is_loopback or any(
            entry in ("*", str(origin)) or _covers(entry, address) for entry in self._exempt
        )


def _proxy(text: str) -> Url | None:
    try:
        return parse_url(text if "://" in text else f"http://{text}") if text else None
    except ValueError as error:
        raise ValueError(f"http_proxy or https_proxy: {error}") from None


def _covers(network: str, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    try:
        return address in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def _resolve(base: Url, location: bytes) -> Url:
    try:
        return parse_url(urljoin(str(base), location.decode().strip()))
    except ValueError as error:
        raise UpstreamError(f"cannot follow a redirect: {error}") from None
