"""The models that the server had a request for when it ended. That says little, as all that were in use are among them.

So each is then asked alone, on whichever pod: an answer clears it, and a second end sets it aside.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from serving.http.errors import ConnectError, UpstreamError
from serving.http.messages import Response
from serving.trained_model.model_list import ListedModel
from serving.trained_model.on_demand.failures import cannot_load
from serving.trained_model.puller.loader import Loader

_DYING_SECONDS = 0.2
_LONGEST_TURN = 5.0
_CAUSE = "set aside, since the model server ended twice in a row while it had a request for it"


class Suspects:
    def __init__(self, loader: Loader, on_news: Callable[[], None]) -> None:
        self.since: dict[str, float] = {}
        """When the server ended, or 0 if it was another pod's."""
        self._loader, self._on_news = loader, on_news
        self._turn = asyncio.Lock()

    def add(self, name: str) -> None:
        self.since.setdefault(name, monotonic())

    def hear(self, name: str, version: ListedModel) -> None:
        """From a sibling, so that a model gets two tries in all, and not two on each pod."""
        if name not in self.since:
            self.since[name] = 0
            self._loader.suspect((name, version.digest))

    async def try_alone(self, name: str, version: ListedModel, send: Callable[[], Awaitable[Response]]) -> Response:
        async with self._loader.held(self._turn, _LONGEST_TURN):
            began = monotonic()
            if name in self.since and (name, version.digest) not in self._loader.set_aside:
                try:
                    response = await send()
                except UpstreamError as error:
                    is_second = self.since.get(name, began) < began - _DYING_SECONDS
                    if is_second and not isinstance(error, ConnectError) and await self._loader.repository.has_ended():
                        self._put_aside(name, version)
                    raise
                if response.status < 400:
                    self.since.pop(name, None)
                return response
        if (name, version.digest) in self._loader.set_aside:
            raise cannot_load(name)
        return await send()

    def _put_aside(self, name: str, version: ListedModel) -> None:
        if not self._loader.is_stopping:
            self._loader.put_aside((name, version.digest), _CAUSE)
            self._on_news()
