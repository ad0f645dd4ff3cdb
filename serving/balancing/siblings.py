"""The other pods of a predictor: finding them, proving who is who, and passing a request to one."""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Generic, Literal, TypeVar

import msgspec

from serving.access.keys import sign
from serving.access.reports import SIGNATURE_HEADER
from serving.http.errors import HttpError, UpstreamError
from serving.http.headers import JSON, first, without
from serving.http.messages import Body, Request, Response
from serving.http.pool import Pool
from serving.http.proxy import forward
from serving.http.urls import Origin, parse_url

log = logging.getLogger(__name__)

_GREETING_PATH = b"/salver/v1/greeting"
GREETING_SECONDS = 1.0
DECLINED = b"declined"
"""The first note on the answer to a request that no server has seen."""

_HEADER = b"salver-sibling"
"""On a request and on its answer: a proof, and then any notes."""
_ANSWER_SECONDS = 3.0
_LARGEST_ANSWER = 2 * 2**20
_NONCE_BYTES = 64


class Greeting(msgspec.Struct):
    pod: str
    process: str
    """Its keys are made from this, so whoever is given its address later learns none that is of use."""
    state: Literal["starting", "serving", "leaving", "down"]


G = TypeVar("G", bound=Greeting)


@dataclass(frozen=True)
class Proofs:
    """What a request to one agent bears, and what its answers bear."""

    asking: bytes
    answering: bytes

    @classmethod
    def of(cls, token: bytes, process: str) -> "Proofs":
        return cls(sign(token, b"to", process.encode()), sign(token, b"from", process.encode()))


@dataclass
class Sibling(Generic[G]):
    origin: Origin
    greeting: G
    proofs: Proofs
    is_listed: bool = False
    """Whether the headless Service has it, so that it is Ready, and it answered the latest greeting."""
    heard: float = 0
    open: set[Callable[[], None]] = field(default_factory=set)
    """For each request that waits for it, a function that ends the wait."""


class Siblings(Generic[G]):
    """`source` is a DNS name, or a file with a `host:port` on each line. An agent is known by its pod's name.

    One that answers no greeting for `patience` seconds is lost, and so are the requests that wait for it.
    """

    def __init__(
        self, source: str, port: int, token: Callable[[], bytes], own_pod: str, greeting: type[G], patience: float = 0
    ) -> None:
        self.by_pod: dict[str, Sibling[G]] = {}
        self.own_pod = own_pod
        self.is_listed = False
        """Whether the headless Service has this pod."""
        self.process = secrets.token_hex(16)
        self._pool = Pool(connect_timeout=2, idle=5, lifetime=3600)
        self._source, self._port, self._token = source, port, token
        self._greeting_type, self._patience = greeting, patience
        self._listed: set[Origin] = set()
        self._silent: set[Origin] = set()
        self._own_proofs = (b"", Proofs(b"", b""))

    async def refresh(self) -> None:
        """A pod that has left the Service is followed for as long as it answers, since it may still have work."""
        with suppress(OSError, ValueError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                self._listed = await self._look_up()
        origins = [*self._listed, *{each.origin for each in self.by_pod.values()} - self._listed]
        found: dict[str, Sibling[G]] = {}
        greetings = dict(zip(origins, await asyncio.gather(*map(self._greet, origins)), strict=True))
        for origin, greeting in greetings.items():
            if greeting and greeting.pod != self.own_pod and greeting.pod not in found:
                found[greeting.pod] = self._renewed(origin, greeting)
        for pod, known in self.by_pod.items():
            if pod not in found and monotonic() < known.heard + self._patience:
                found[pod], known.is_listed = known, False
            elif found.get(pod) is not known:
                # On a node that has died, a connection neither answers nor breaks.
                for end_wait in list(known.open):
                    end_wait()
        silent = {origin for origin, greeting in greetings.items() if not greeting and origin in self._listed}
        if found.keys() != self.by_pod.keys() or silent != self._silent:
            unheard = f". No answer from {', '.join(sorted(map(str, silent)))}" if silent else ""
            log.info("Siblings: %s%s", ", ".join(sorted(found)) or "none", unheard)
        self.by_pod, self._silent = found, silent
        self.is_listed = any(each and each.pod == self.own_pod for each in map(greetings.get, self._listed))

    async def answer_greeting(self, request: Request, own: G) -> Response:
        token, nonce = self._token(), await request.read(_NONCE_BYTES)
        signature = first(request.headers, SIGNATURE_HEADER) or b""
        if not (token and hmac.compare_digest(signature, sign(token, b"greet", nonce))):
            raise _only_siblings()
        body = msgspec.json.encode(own)
        return Response(200, [*JSON, (SIGNATURE_HEADER, sign(token, b"greeting", nonce, body))], body)

    async def pass_on(
        self, sibling: Sibling[G], request: Request, body: Body, *notes: bytes
    ) -> tuple[Response, list[bytes]] | None:
        """Its answer and the notes on that, or None if a stranger has its address. Raises UpstreamError."""

        def end_wait() -> None:
            if not waiting.expired():
                waiting.reschedule(0)

        headers = request.headers
        request.headers = [(_HEADER, b" ".join((sibling.proofs.asking, *notes))), *headers]
        try:
            async with asyncio.timeout(None) as waiting:
                sibling.open.add(end_wait)
                try:
                    response = await forward(request, self._pool, sibling.origin, body=body)
                finally:
                    sibling.open.discard(end_wait)
        except TimeoutError:
            raise UpstreamError(f"pod {sibling.greeting.pod} has stopped answering") from None
        finally:
            request.headers = headers
        if (answered := _notes(response.headers, sibling.proofs.answering)) is None:
            response.drop()
            return None
        response.headers = without(response.headers, _HEADER)
        return response, answered

    async def tell(self, sibling: Sibling[G], path: bytes, message: bytes) -> bytes:
        """Its answer to a message of this agent's own. Raises HttpError."""
        headers = [(_HEADER, sibling.proofs.asking)]
        with closing(await self._pool.request(sibling.origin, b"POST", path, headers, message)) as reply:
            if reply.status != 200 or _notes(reply.headers, sibling.proofs.answering) is None:
                raise UpstreamError(f"{sibling.origin} did not answer as pod {sibling.greeting.pod}")
            return await reply.read(_LARGEST_ANSWER)

    def admit(self, request: Request) -> list[bytes]:
        """The notes on a sibling's request, which loses its proof. Anybody else's raises HttpError."""
        if not self._token() or (notes := _notes(request.headers, self._proofs().asking)) is None:
            raise _only_siblings()
        request.headers = without(request.headers, _HEADER)
        return notes

    def proof(self, *notes: bytes) -> tuple[bytes, bytes]:
        """The header for an answer to a sibling."""
        return _HEADER, b" ".join((self._proofs().answering, *notes))

    def _proofs(self) -> Proofs:
        if (token := self._token()) != self._own_proofs[0]:
            self._own_proofs = (token, Proofs.of(token, self.process))
        return self._own_proofs[1]

    def _renewed(self, origin: Origin, greeting: G) -> Sibling[G]:
        proofs, sibling = Proofs.of(self._token(), greeting.process), self.by_pod.get(greeting.pod)
        if sibling is None or sibling.greeting.process != greeting.process:
            sibling = Sibling(origin, greeting, proofs)
        sibling.origin, sibling.greeting, sibling.proofs = origin, greeting, proofs
        sibling.is_listed, sibling.heard = origin in self._listed, monotonic()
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

    async def _greet(self, origin: Origin) -> G | None:
        token, nonce = self._token(), secrets.token_hex(16).encode()
        headers = [(SIGNATURE_HEADER, sign(token, b"greet", nonce))]
        with suppress(HttpError, TimeoutError, msgspec.DecodeError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                with closing(await self._pool.request(origin, b"POST", _GREETING_PATH, headers, nonce)) as reply:
                    body = await reply.read(_LARGEST_ANSWER)
            signature = first(reply.headers, SIGNATURE_HEADER) or b""
            if token and hmac.compare_digest(signature, sign(token, b"greeting", nonce, body)):
                return msgspec.json.decode(body, type=self._greeting_type)
        return None


def is_greeting(request: Request) -> bool:
    """A caller's request for that path is passed on with a proof, like any other."""
    return request.target == _GREETING_PATH and first(request.headers, _HEADER) is None


def _notes(headers: Sequence[tuple[bytes, bytes]], proof: bytes) -> list[bytes] | None:
    given, *notes = (first(headers, _HEADER) or b"").split(b" ")
    return notes if hmac.compare_digest(given, proof) else None


def _only_siblings() -> HttpError:
    return HttpError(403, "this port is for the other pods of the service")
