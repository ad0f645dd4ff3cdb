"""The way of every request, in either version of HTTP: own pages, then metrics, then guards, then the handler."""

from collections.abc import Callable, Sequence
from time import perf_counter

from serving.http import grpc
from serving.http.budget import out_of_room
from serving.http.errors import HttpError
from serving.http.messages import Handler, Request, Response
from serving.http.meter import CANCELLED, Meter

Guard = Callable[[Request], None]
"""Raises HttpError to refuse a request, before its body is read."""


def require_room(request: Request) -> None:
    if request.share.budget.is_full:
        request.keep_alive = False
        raise out_of_room()


class Chain:
    """`own_page` gives the handler of a probe or a scrape. Those are neither counted nor refused."""

    def __init__(
        self,
        handler: Handler,
        meter: Meter,
        own_page: Callable[[Request], Handler | None] | None = None,
        guards: Sequence[Guard] = (),
    ) -> None:
        self._handler, self._meter, self._own_page = handler, meter, own_page
        self._guards = (*guards, require_room)

    async def handle(self, request: Request) -> Response:
        if self._own_page and (page := self._own_page(request)):
            return await page(request)
        started = perf_counter()
        try:
            for guard in self._guards:
                guard(request)
            response = await self._handler(request)
        except BaseException as error:
            status = error.status if isinstance(error, HttpError) else 500
            self._meter.observe(status // 100 if isinstance(error, Exception) else CANCELLED, perf_counter() - started)
            raise
        seconds = perf_counter() - started
        if request.session and grpc.is_call(request):
            self._count_when_done(response, seconds)
        else:
            self._meter.observe(response.status // 100, seconds)
        return response

    def _count_when_done(self, response: Response, seconds: float) -> None:
        read_status = grpc.status_reader(response)

        def count() -> None:
            status = read_status()
            self._meter.observe(status // 100 if status else CANCELLED, seconds)

        response.add_done_callback(count)
