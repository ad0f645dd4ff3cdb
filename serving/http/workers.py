"""Several processes on one port."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable

from serving.http.server import bind

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def bind_all(host: str, port: int, count: int) -> list[socket.socket]:
    """A socket for each worker, among which the kernel spreads the connections."""
    only = bind(host, port)
    if count == 1:
        return [only]
    # Binding once without SO_REUSEPORT has shown that no other program will get a share of the traffic.
    with only:
        port = only.getsockname()[1]
    return [bind(host, port, reuse_port=True) for _ in range(count)]


def check_free(host: str, port: int) -> None:
    """For workers that bind later, by themselves. Raises OSError, and opens no port meanwhile."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        trial.bind((host, port))


def supervise(listeners: list[socket.socket], work: Callable[[int, socket.socket], None]) -> int:
    """Fork a worker for each socket. If one dies the rest drain and the status is 1, so the container is restarted."""
    orphaned, parent_alive = os.pipe()
    workers = set()
    for index, listener in enumerate(listeners):
        if pid := os.fork():
            workers.add(pid)
            listener.close()
            continue
        os.close(parent_alive)
        for other in listeners[index + 1 :]:
            other.close()
        threading.Thread(target=_stop_when_readable, args=(orphaned,), daemon=True).start()
        work(index, listener)
        return 0

    # Each is told once: a second signal could arrive after its event loop has stopped listening for them.
    unsignalled = set(workers)

    def stop(number: int = signal.SIGTERM, _: object = None) -> None:
        while unsignalled:
            with contextlib.suppress(ProcessLookupError):
                os.kill(unsignalled.pop(), number)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    status = 0
    while workers:
        pid, wait_status = os.wait()
        if pid in workers:
            workers.remove(pid)
            code = os.waitstatus_to_exitcode(wait_status)
            # One that exits by itself has said why, and that stays the last line of the log.
            if code < 0 and pid in unsignalled:
                log.error("Worker %d was ended by signal %d; stopping", pid, -code)
            status = 1 if code else status
            unsignalled.discard(pid)
            stop()
    return status


def _stop_when_readable(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
