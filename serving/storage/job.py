"""What the threads of one download share: whether it still moves, and whether it is still wanted."""

import functools
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from serving.storage.errors import Abandoned, DownloadError, StartAgain

CHUNK_BYTES = 256 << 10
CONNECT_SECONDS = 15
READ_SECONDS = 30
STALL_SECONDS = 60
# Less than this in STALL_SECONDS is a stall too: no socket's timeout ends a trickle.
_LEAST_PROGRESS = 16 << 10
_WATCH_SECONDS = 0.25

_current: ContextVar["Job | None"] = ContextVar("job", default=None)
_last_user: "WeakKeyDictionary[socket.socket, Job | None]" = WeakKeyDictionary()
_lock = threading.RLock()
_watched: dict["Job", float] = {}


class Job:
    """Its limits bound its memory, which the agent shares among many."""

    def __init__(self, connections: int = 32, chunk_bytes: int = CHUNK_BYTES, most_files: int = sys.maxsize) -> None:
        self.connections = connections
        self.chunk_bytes = chunk_bytes
        self.most_files = most_files
        self.expected_bytes = 0
        self.is_from_cache = False
        self._moved_at = time.monotonic()
        self._bytes = 0
        self._reason: Exception | None = None
        self._stopped = threading.Event()

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._moved_at

    def chunks(self, read: Callable[[int], bytes]) -> Iterator[bytes]:
        """All that `read` gives, each chunk counted as progress."""
        while chunk := read(self.chunk_bytes):
            self.advance(len(chunk))
            yield chunk

    def advance(self, size: int = _LEAST_PROGRESS) -> None:
        """Note bytes that have arrived, or with no size a whole step. Raises if the download has been stopped."""
        self.check()
        self._bytes += size
        if self._bytes >= _LEAST_PROGRESS:
            self._bytes, self._moved_at = 0, time.monotonic()

    def check(self) -> None:
        if reason := self._reason:
            raise reason

    def pause(self, seconds: float) -> None:
        self._stopped.wait(seconds)
        self.check()

    def abandon(self) -> None:
        self.stop(Abandoned())

    def stop(self, reason: Exception) -> None:
        """Have every thread raise the first reason given, and wake those that wait for a server."""
        with _lock:
            if self._reason is None or isinstance(reason, Abandoned):
                self._reason = reason
            self._stopped.set()
            for connection in [each for each, user in _last_user.items() if user is self]:
                with suppress(OSError):
                    # A TLS socket's own method would take its state from under the thread that reads it.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def start_again(self) -> None:
        with _lock:
            if isinstance(self._reason, StartAgain):
                self._reason = None
                self._stopped.clear()

    @contextmanager
    def working(self) -> Iterator[None]:
        """For all that a thread does for the download. One thread's failure stops the others."""
        _follow_requests()
        token = _current.set(self)
        try:
            self.check()
            yield
        except Exception as error:
            self.stop(error)
            self.check()
        finally:
            _current.reset(token)

    @contextmanager
    def watched(self, seconds: float) -> Iterator[None]:
        """Stop the download if it makes no progress for that long."""
        self.advance()
        _start_watching()
        _watched[self] = seconds
        try:
            yield
        finally:
            _watched.pop(self, None)


@functools.cache
def _start_watching() -> None:
    """One thread watches every download, so that a small one starts none."""

    def watch() -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            for job, seconds in _watched.copy().items():
                if job.idle_seconds >= seconds and _watched.pop(job, 0) > 0:
                    job.stop(DownloadError(f"the download stalled, and timed out after {seconds:g} s"))

    threading.Thread(target=watch, daemon=True).start()


@functools.cache
def _follow_requests() -> None:
    """No SDK can cancel a request, but all send through `http.client`, whose audit event shows the socket."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "http.client.send" and isinstance(connection := arguments[0].sock, socket.socket):
            with _lock:
                _last_user[connection] = job = _current.get()
                if job:
                    job.check()

    sys.addaudithook(note)
