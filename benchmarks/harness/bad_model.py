"""A model that behaves as the header X-Behaviour says, in HTTP/1.1 and HTTP/2. Run it with its port."""

import asyncio
import sys

from salver.local.ports import LOOPBACK
from serving.http import lifecycle
from serving.http.budget import Budget
from serving.http.headers import JSON, first
from serving.http.messages import Request, Response
from serving.http.server import Server

_LARGE = b'{"predictions":["%b"]}' % (b"x" * 60 * 2**20)


async def _answer(request: Request) -> Response:
    how = first(request.headers, b"x-behaviour")
    if how == b"deaf":
        await asyncio.Future()
    body = await request.read()
    if how == b"die":
        raise asyncio.CancelledError  # The server closes the connection.
    return Response(200, JSON, _LARGE if how == b"large" else body)


async def _serve(port: int) -> None:
    await Server(_answer, budget=Budget(2**34)).listen(LOOPBACK, port)
    await asyncio.Future()


if __name__ == "__main__":
    lifecycle.run(_serve(int(sys.argv[1])))
