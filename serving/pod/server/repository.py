"""The models that the server holds, and V2's repository extension, through which the agent changes them."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kserve import ModelRepository, metrics
from kserve.errors import InvalidInput, ModelNotFound
from kserve.logging import logger

from serving.pod.server.files.search import visible
from serving.pod.server.formats import LoadError
from serving.pod.server.model import ServedModel

# Threads of their own, so that loads never take those of predictions. Few, since each competes with them for the GIL.
_LOADING_THREADS = 2


class Repository:
    """Takes the place of the SDK's `ModelRepositoryExtension`, which loads on the event loop."""

    def __init__(self, folder: Path, read: Callable[[str, Path], ServedModel]) -> None:
        self.serving = ModelRepository(str(folder))
        self.ready = False
        """Whether every model that was there at the start has been tried."""
        self._folder = folder
        self._read = read
        self._locations: dict[str, Path] = {}
        self._failures: dict[str, str] = {}
        self._loading: set[str] = set()
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._threads = ThreadPoolExecutor(_LOADING_THREADS, "load")

    def serve_alone(self, name: str) -> None:
        """Load the folder itself as one model. Raises LoadError."""
        self._locations[name] = self._folder
        self.serving.update(self._read(name, self._folder))
        self.ready = True

    async def load_subfolders(self) -> None:
        """Try each subfolder as a model of its name. One that fails is logged, and listed in the index."""
        names = [path.name for path in visible(self._folder) if path.is_dir()]
        await asyncio.gather(*map(self.load, names), return_exceptions=True)
        self.ready = True

    async def load(self, model_name: str) -> None:
        """Load or reload a model. The version that is serving stays until the new one has loaded."""
        if model_name.startswith(".") or "/" in model_name or "\0" in model_name or not model_name:
            raise InvalidInput(f"{model_name!r} is not the name of a model's folder.")
        location = self._locations.get(model_name, self._folder / model_name)
        async with self._lock_for(model_name):
            self._loading.add(model_name)
            try:
                model = await asyncio.get_running_loop().run_in_executor(
                    self._threads, self._read, model_name, location
                )
            except LoadError as error:
                logger.error("%s", error)
                with contextlib.suppress(OSError):
                    if location.exists():  # Or every mistyped name would stay in the index.
                        self._failures[model_name] = str(error)
                raise InvalidInput(str(error)) from error
            finally:
                self._loading.discard(model_name)
            self._failures.pop(model_name, None)
            self.serving.update(model)
        logger.info("Loaded model %s", model_name)

    async def unload(self, model_name: str) -> None:
        """Requests that the model has begun to answer finish."""
        async with self._lock_for(model_name):
            failure = self._failures.pop(model_name, None)
            if self.serving.get_models().pop(model_name, None) is None and failure is None:
                raise ModelNotFound(model_name)
        for histogram in (metrics.PRE_HIST_TIME, metrics.PREDICT_HIST_TIME, metrics.POST_HIST_TIME):
            with contextlib.suppress(KeyError):
                histogram.remove(model_name)
        logger.info("Unloaded model %s", model_name)

    def index(self, only_ready: bool) -> list[dict[str, str]]:
        """Each model's state. One that is READY has a reason if its last reload failed."""
        states = {} if only_ready else dict.fromkeys(self._failures, "UNAVAILABLE")
        states |= {} if only_ready else dict.fromkeys(self._loading, "LOADING")
        states |= dict.fromkeys(self.serving.get_models(), "READY")
        return [
            {"name": name, "state": state, "reason": self._failures.get(name, "")}
            for name, state in sorted(states.items())
        ]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _lock_for(self, model_name: str) -> asyncio.Lock:
        """Changes to one model happen in the order in which they were asked for."""
        return self._locks.setdefault(model_name, asyncio.Lock())
