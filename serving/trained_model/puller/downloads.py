"""When each model's download runs, so that many share the agent's memory and none waits for one that is stuck."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from serving.redaction import redact
from serving.storage.download import download, is_local
from serving.storage.errors import Abandoned, DownloadError
from serving.storage.folder import Folder
from serving.storage.job import Job
from serving.trained_model.agent_report import State
from serving.trained_model.model_list import ListedModel
from serving.trained_model.puller.failure import Failure
from serving.trained_model.puller.store import Staging, Store

PARALLEL_DOWNLOADS = 8

# A connection costs about 200 kB and two chunks, so that all together stay under 100 MiB.
_MOST_DOWNLOADS = 64
_CONNECTIONS_EACH = 4
_CHUNK_BYTES = 64 << 10
_MOST_FILES = 100_000
_STILL_SECONDS = 1.0


class Downloads:
    """`parallel` counts those that move. One that stands still gives its turn to the next, and goes on waiting."""

    def __init__(self, store: Store, parallel: int) -> None:
        self._store = store
        self._turns = asyncio.Semaphore(parallel)
        self._places = asyncio.Semaphore(_MOST_DOWNLOADS)
        self._threads = ThreadPoolExecutor(_MOST_DOWNLOADS)
        self._running: set[asyncio.Task[None]] = set()

    async def stage(self, name: str, model: ListedModel, abandoned: asyncio.Event) -> Staging:
        """Raises Failure or OSError, or Abandoned as soon as the event is set."""
        job = Job(_CONNECTIONS_EACH, _CHUNK_BYTES, _MOST_FILES)
        result: asyncio.Future[Staging] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._run(name, model, job, result))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        waiting = asyncio.create_task(abandoned.wait())
        try:
            await asyncio.wait((result, waiting), return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
            if result.cancel():
                job.abandon()
        if result.cancelled():
            raise Abandoned
        try:
            return result.result()
        except DownloadError as error:
            raise Failure(State.DOWNLOAD_FAILED, f"cannot download {redact(model.storage_uri)}", error) from error

    async def _run(self, name: str, model: ListedModel, job: Job, result: asyncio.Future[Staging]) -> None:
        """It outlives an abandoned `result`, since a thread cannot be woken while it is still connecting."""
        async with self._places:
            try:
                async with self._turns:
                    job.advance()
                    work = asyncio.wrap_future(self._threads.submit(self._fetch, name, model, job))
                    while not work.done() and job.idle_seconds < _STILL_SECONDS:
                        await asyncio.wait([work], timeout=_STILL_SECONDS - job.idle_seconds)
                staging = await work
            except Exception as error:
                if not result.cancelled():
                    result.set_exception(error)
                return
        if result.cancelled():
            await asyncio.to_thread(staging.close)
        else:
            result.set_result(staging)

    def _fetch(self, name: str, model: ListedModel, job: Job) -> Staging:
        if is_local(model.storage_uri):
            # A link would mean another file in the server's container, and the agent's own hold credentials.
            raise DownloadError("the agent takes no local path; use a URI such as s3://, gs:// or https://")
        staging = Staging(self._store.root, name)
        try:
            download(model.storage_uri, Folder(staging.path, staging.scratch, job))
            staging.mark_complete(model)
        except Exception:
            staging.close()
            raise
        return staging
