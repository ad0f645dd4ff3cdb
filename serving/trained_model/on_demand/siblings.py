"""The other pods of a predictor: finding them, proving who is who, and hearing what each has loaded."""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from serving.access.keys import sign
from serving.access.reports import SIGNATURE_HEADER
from serving.http.errors import HttpError
from serving.http.headers import JSON, first
from serving.http.messages import Request, Response
from serving.http.pool import Pool
from serving.http.urls import Origin, parse_url
from serving.trained_model.on_demand.placement import Use

log = logging.getLogger(__name__)

GREETING_PATH = b"/salver/v1/greeting"

_ANSWER_SECONDS = 3.0
_LARGEST_GREETING = 2 * 2**20
_NONCE_BYTES = 64


class Greeting(msgspec.Struct):
    pod: str
    process: str
    """Its keys are made from this, so whoever is given its address later learns none that is of use."""
    state: Literal["starting", "serving", "leaving", "down"]
    load: int = 0
    models: dict[str, Use] = {}
    set_aside: list[tuple[str, str, str]] = []
    """The name, the version's digest and the cause."""
    suspects: list[str] = []
    """The server has lately ended with these."""
    memory_limit: int = 0


@dataclass(frozen=True)
class Proofs:
    """What a request to one agent bears, and what its answers bear."""

    asking: bytes
    answering: bytes

    @classmethod
    def of(cls, token: bytes, process: str) -> "Proofs":
        return cls(sign(token, b"to", process.encode()), sign(token, b"from", process.encode()))


@dataclass
class Sibling:
    origin: Origin
    greeting: Greeting
    proofs: Proofs
    is_listed: bool
    """Whether the headless Service has it, so that it is Ready."""
    load: int = 0
    open: set[asyncio.Timeout] = field(default_factory=set)
    """Of the requests that wait for its answer."""


class Siblings:
    """`source` is a DNS name, or a file with a `host:port` on each line. An agent is known by its pod's name."""

    def __init__(self, source: str, port: int, token: Callable[[], bytes], own_pod: str) -> None:
        self.by_pod: dict[str, Sibling] = {}
        self.pool = Pool(connect_timeout=2, idle=5, lifetime=3600)
        self.process = secrets.token_hex(16)
        self._source, self._port, self._token, self._own_pod = source, port, token, own_pod
        self._listed: set[Origin] = set()
        self._silent: set[Origin] = set()
        self._own_proofs = (b"", Proofs(b"", b""))

    @property
    def own_proofs(self) -> Proofs | None:
        if (token := self._token()) != self._own_proofs[0]:
            self._own_proofs = (token, Proofs.of(token, self.process))
        return self._own_proofs[1] if token else None

    async def refresh(self) -> None:
        """A pod that has left the Service is followed for as long as it answers, since it may still hand models on."""
        with suppress(OSError, ValueError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                self._listed = await self._look_up()
        origins = [*self._listed, *{each.origin for each in self.by_pod.values()} - self._listed]
        found: dict[str, Sibling] = {}
        greetings = dict(zip(origins, await asyncio.gather(*map(self._greet, origins)), strict=True))
        for origin, greeting in greetings.items():
            if greeting and greeting.pod != self._own_pod and greeting.pod not in found:
                found[greeting.pod] = self._renewed(origin, greeting)
        for pod, lost in self.by_pod.items():
            if found.get(pod) is not lost:
                # On a node that has died, a connection neither answers nor breaks.
                for waiting in lost.open:
                    if not waiting.expired():
                        waiting.reschedule(0)
        silent = {origin for origin, greeting in greetings.items() if not greeting and origin in self._listed}
        if found.keys() != self.by_pod.keys() or silent != self._silent:
            unheard = f". No answer from {', '.join(sorted(map(str, silent)))}" if silent else ""
            log.info("Siblings: %s%s", ", ".join(sorted(found)) or "none", unheard)
        self.by_pod, self._silent = found, silent

    async def answer_greeting(self, request: Request, own: Greeting) -> Response:
        token, nonce = self._token(), await request.read(_NONCE_BYTES)
        signature = first(request.headers, SIGNATURE_HEADER) or b""
        if not (token and hmac.compare_digest(signature, sign(token, b"greet", nonce))):
            raise only_siblings()
        body = msgspec.json.encode(own)
        return Response(200, [*JSON, (SIGNATURE_HEADER, sign(token, b"greeting", nonce, body))], body)

    def _renewed(self, origin: Origin, greeting: Greeting) -> Sibling:
        proofs, sibling = Proofs.of(self._token(), greeting.process), self.by_pod.get(greeting.pod)
        if sibling is None or sibling.proofs != proofs:
            sibling = Sibling(origin, greeting, proofs, is_listed=False)
        sibling.origin, sibling.greeting, sibling.load = origin, greeting, greeting.load
        sibling.is_listed = origin in self._listed
        return sibling

    async def _look_up(self) -> set[Origin]:
        if not self._source:
            return set()
        if self._source.startswith("/"):
            lines = (await asyncio.to_thread(Path(self._source).read_text)).split()
            return {parse_url(f"http://{line}").origin for line in lines}
        try:
            found = await asyncio.get_running_loop().getaddrinfo(self._source, self._port, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:
                raise
            return set()  # A headless Service without a Ready pod has no name.
        return {Origin(str(address[0]), self._port) for *_, address in found}

    async def _greet(self, origin: Origin) -> Greeting | None:
        token, nonce = self._token(), secrets.token_hex(16).encode()
        headers = [(SIGNATURE_HEADER, sign(token, b"greet", nonce))]
        with suppress(HttpError, TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                with closing(await self.pool.request(origin, b"POST", GREETING_PATH, headers, nonce)) as reply:
                    body = await reply.read(_LARGEST_GREETING)
            signature = first(reply.headers, SIGNATURE_HEADER) or b""
            if token and hmac.compare_digest(signature, sign(token, b"greeting", nonce, body)):
                return msgspec.json.decode(body, type=Greeting)
        return None


def only_siblings() -> HttpError:
    return HttpError(403, "this port is for the other pods of the service")
