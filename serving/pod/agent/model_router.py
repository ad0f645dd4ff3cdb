"""A request for a model that loads on demand: to the pod that has it, and there to the server, with the model held.

It is passed on once. So pods that disagree about their siblings may load a model twice, but never form a loop.
Its notes are which of the server's ports, the version that the sender has listed, and a mark. Those of its answer are
the pod's load, and a mark.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from time import monotonic

from serving.access.concurrency import Concurrency
from serving.balancing.siblings import DECLINED, Sibling, is_greeting
from serving.http.errors import ConnectError, HttpError, UpstreamError
from serving.http.headers import first
from serving.http.messages import Body, Request, Response, Send
from serving.http.picker import least_busy
from serving.http.proxy import body_of
from serving.pod.agent.model_calls import Call, call_of, listing, model_in_call, readiness
from serving.trained_model.on_demand.cache import ServerDown, UnknownModel
from serving.trained_model.on_demand.greeting import ModelGreeting
from serving.trained_model.on_demand.placement import ranking
from serving.trained_model.on_demand.replica import OwnReplica
from serving.trained_model.on_demand.slot import Slot

_ANY_VERSION = b"-"
_SUSPECT = b"suspect"
"""The one mark: a server has ended with this model."""
_MOST_TRIES = 3
_HOP = 2
"""A sibling's copy is used once it has this many requests fewer than the pod's own."""


class ModelRouter:
    def __init__(self, replica: OwnReplica, ports: Sequence[Send], concurrency: Concurrency) -> None:
        self._replica, self._cache, self._siblings = replica, replica.cache, replica.siblings
        self._ports, self._concurrency = ports, concurrency

    @staticmethod
    def holds_body(request: Request) -> bool:
        return (call := call_of(request)) is not None and call.kind != "stream"

    async def handle(self, port: int, request: Request, body: Body | None = None) -> Response:
        """For a caller. The body is held, so that it can be sent again if a pod goes."""
        if (call := call_of(request)) is None:
            return await self._ports[port](request, await body_of(request) if body is None else body)
        body, model = await self._read(request, call, body)
        if call.kind in ("names", "index") and isinstance(body, bytes):
            usable = {name: self._cache.is_usable(entry) for name, entry in self._replica.listed.entries.items()}
            return await listing(request, call, body, usable)
        for pod in self._pods_for(request, model):
            if sibling := self._siblings.by_pod.get(pod):
                if response := await self._ask(sibling, port, request, body, model):
                    self._cache.counts.forwarded += 1
                    return response
            elif pod == self._replica.pod:
                try:
                    return await self._serve(port, request, body, call, model, waits_for_server=False)
                except ServerDown:
                    pass
        return await self._serve(port, request, body, call, model, waits_for_server=True)

    async def handle_sibling(self, request: Request) -> Response:
        """The pod that it entered has checked its key, counted it and logged it."""
        if is_greeting(request):
            return await self._siblings.answer_greeting(request, self._replica.greeting())
        (number, version, *marks), model = self._siblings.admit(request), ""
        try:
            if (call := call_of(request)) is None or int(number) >= len(self._ports):
                raise UnknownModel("")
            body, model = await self._read(request, call, None)
            self._take_marks(model, marks)
            if version != _ANY_VERSION and not self._replica.is_abreast(model, version.decode("latin-1")):
                raise UnknownModel(model)
            response = await self._serve(int(number), request, body, call, model, waits_for_server=False)
        except HttpError as error:
            note = DECLINED if isinstance(error, UnknownModel | ServerDown) else b"%d" % self._replica.load
            error.headers = (*error.headers, self._siblings.proof(note, *self._marks(model)))
            raise
        response.headers = [self._siblings.proof(b"%d" % self._replica.load), *response.headers]
        return response

    async def _read(self, request: Request, call: Call, body: Body | None) -> tuple[Body, str]:
        if call.kind == "stream":
            return request if body is None else body, await model_in_call(request, None)
        if not isinstance(body, bytes):
            body = await request.read()
        if call.model or call.kind in ("names", "index"):
            return body, call.model
        return body, await model_in_call(request, body)

    def _pods_for(self, request: Request, model: str) -> Iterator[str]:
        replica, best = self._replica, None
        if (entry := replica.listed.entries.get(model)) and not entry.fallback and self._cache.loader.refusal(entry):
            return  # It is set aside, and its home may not have heard that yet.
        if busy := replica.busy.get(model):
            best = busy.served_by[0]
            if len(busy.served_by) > 1:
                loads = {pod: each.greeting.load + len(each.open) + _HOP for pod, each in self._siblings.by_pod.items()}
                best = least_busy(request, busy.served_by, loads | {replica.pod: replica.load})
            yield best
        yield from (pod for pod in ranking(model, replica.homes)[:_MOST_TRIES] if pod != best)

    async def _ask(
        self, sibling: Sibling[ModelGreeting], port: int, request: Request, body: Body, model: str
    ) -> Response | None:
        """None if it has no answer that is known to be its own. A prediction changes nothing, so it can be repeated."""
        entry = self._replica.listed.entries.get(model)
        version = entry.model_spec.digest.encode() if entry else _ANY_VERSION
        try:
            answer = await self._siblings.pass_on(sibling, request, body, b"%d" % port, version, *self._marks(model))
        except ConnectError:
            return None
        except UpstreamError:
            answer = None
        if answer:
            response, (note, *marks) = answer
            self._take_marks(model, marks)
            if note.isdigit():
                if not marks:
                    self._cache.suspicion.clear(model)
                sibling.greeting.load = int(note)
                return response
            response.drop()
        if not isinstance(body, bytes):
            raise UpstreamError("the pod that has the model did not take the stream")
        return None

    def _marks(self, model: str) -> list[bytes]:
        return [_SUSPECT] if model in self._cache.suspicion else []

    def _take_marks(self, model: str, marks: Sequence[bytes]) -> None:
        if _SUSPECT in marks and model in self._replica.listed.entries:
            self._cache.suspicion.add(model, is_own=False)

    async def _serve(
        self, port: int, request: Request, body: Body, call: Call, model: str, *, waits_for_server: bool
    ) -> Response:
        cache = self._cache
        if call.kind == "ready" and (entry := cache.entry(model)).checked:
            return readiness(request, model, cache.is_usable(entry))
        for is_last in (False, False, True):
            slot = cache.hold_if_loaded(model) or await cache.hold(model, waits_for_server=waits_for_server)
            try:
                response = await self._send(port, request, body, slot)
            except ConnectError:
                if is_last or not await cache.repository.is_gone():
                    raise
                continue
            except UpstreamError:
                cache.suspicion.add(model)
                raise
            if is_last or not (_is_not_found(response) and isinstance(body, bytes) and await cache.is_lost(slot)):
                break
            response.drop()
        return response

    async def _send(self, port: int, request: Request, body: Body, slot: Slot) -> Response:
        """The model is released when the server is done with the request."""
        self._replica.load += 1
        release, has_place = partial(self._release, slot, monotonic()), self._concurrency.try_enter()
        try:
            if not has_place:
                await self._concurrency.wait_to_enter()
                has_place = True
            if slot.loaded and slot.name in self._cache.suspicion:
                send = partial(self._ports[port], request, body)
                response = await self._cache.suspects.ask(slot.name, slot.loaded, send)
            else:
                response = await self._ports[port](request, body)
        except BaseException:
            release(has_place=has_place)
            raise
        response.when_produced(release)
        return response

    def _release(self, slot: Slot, began: float, *, has_place: bool = True) -> None:
        self._replica.load -= 1
        self._cache.release(slot, began)
        if has_place:
            self._concurrency.leave()


def _is_not_found(response: Response) -> bool:
    return response.status == 404 or first(response.headers, b"grpc-status") == b"5"
