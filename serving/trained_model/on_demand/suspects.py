"""Requests for a model that the server has ended with. All that were in use are suspects, so each is asked alone.

An answer clears it, and a second end sets it aside.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from serving.http.errors import ConnectError, UpstreamError
from serving.http.messages import Response
from serving.trained_model.model_list import ListedModel
from serving.trained_model.on_demand.failures import cannot_load
from serving.trained_model.puller.loader import Loader

_LONGEST_TURN = 5.0
_CAUSE = "set aside, since the model server ended twice in a row while it had a request for it"


class Suspects:
    def __init__(self, loader: Loader, on_news: Callable[[], None]) -> None:
        self._loader, self._suspicion, self._on_news = loader, loader.suspicion, on_news
        self._turn = asyncio.Lock()

    async def ask(self, name: str, version: ListedModel, send: Callable[[], Awaitable[Response]]) -> Response:
        identity = (name, version.digest)
        async with self._loader.held(self._turn, _LONGEST_TURN):
            if identity in self._loader.set_aside:
                raise cannot_load(name)
            if name in self._suspicion:
                return await self._ask_alone(identity, send)
        return await send()

    async def _ask_alone(self, identity: tuple[str, str], send: Callable[[], Awaitable[Response]]) -> Response:
        loader, name, began = self._loader, identity[0], monotonic()
        try:
            response = await send()
        except UpstreamError as error:
            is_second = self._suspicion.is_from_before(name, began) and not isinstance(error, ConnectError)
            if is_second and await loader.repository.has_ended() and not loader.is_stopping:
                loader.put_aside(identity, _CAUSE)
                self._on_news()
            raise
        if response.status < 400:
            self._suspicion.clear(name)
        return response
