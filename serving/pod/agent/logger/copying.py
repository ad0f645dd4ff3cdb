"""Copying a request and its response as they pass."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable

from serving.http import grpc
from serving.http.errors import HttpError
from serving.http.headers import JSON
from serving.http.messages import Body, Request, Response
from serving.http.state import plain_error_body
from serving.pod.agent.logger.backlog import Capture, Exchange
from serving.pod.agent.logger.logger import PayloadLogger

_CALLER_LEFT = 499


async def serve_and_copy(
    logger: PayloadLogger, request: Request, body: Body, serve: Callable[[Request, Body], Awaitable[Response]]
) -> Response:
    exchange = logger.begin(request.headers)
    asked = logger.capture(exchange, "request", request.headers)

    def end_request() -> None:
        """The upload may outlast the head of the response, but not its end. A gRPC caller need never end its stream."""
        if asked and grpc.is_call(request):
            asked.finish()
        elif asked:
            asked.discard()

    try:
        response = await serve(request, copy_request(body, asked) if asked else body)
    except BaseException as error:
        end_request()
        if isinstance(error, HttpError):
            _copy_response(logger, exchange, Response(error.status, JSON, plain_error_body(str(error))))
        raise
    if not isinstance(body, bytes):
        response.add_done_callback(end_request)
    _copy_response(logger, exchange, response, has_body=request.method != b"HEAD")
    return response


def copy_request(body: Body, capture: Capture) -> Body:
    """The same body, which fills the capture as it is read."""
    if not isinstance(body, bytes):
        return _tee(body, capture, capture.finish, capture.discard)
    capture.add(body)
    capture.finish()
    return body


def _copy_response(logger: PayloadLogger, exchange: Exchange, response: Response, *, has_body: bool = True) -> None:
    """A stream that breaks off is logged as far as it got, with a status that tells which end left."""
    if not logger.logs(response.status) or not (capture := logger.capture(exchange, "response", response.headers)):
        return
    read_status, head_status = grpc.status_reader(response), response.status

    def finish() -> None:
        if logger.logs(status := read_status() or head_status):
            capture.finish(status)
        else:
            capture.forget()

    if isinstance(response.body, bytes):
        capture.add(response.body)
        finish()
    else:
        response.body = _tee(response.body, capture, finish, lambda: capture.finish(502))
        # The body of an answer to HEAD is never read.
        response.add_done_callback(lambda: capture.finish(_CALLER_LEFT) if has_body else finish())


async def _tee(
    body: AsyncIterable[bytes], capture: Capture, finish: Callable[[], None], fail: Callable[[], None]
) -> AsyncIterator[bytes]:
    try:
        async for chunk in body:
            capture.add(chunk)
            yield chunk
            del chunk
    except HttpError:
        fail()
        raise
    finish()
