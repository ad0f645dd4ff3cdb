"""A program that a benchmark starts, waits for, measures and stops."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

from benchmarks.harness.failure import Failure
from salver.local.components import log_tail
from salver.local.ports import LOOPBACK, free_port

CHECKOUT = Path(__file__).resolve().parents[2]
EXAMPLES = CHECKOUT / "examples"
SALVER = (sys.executable, "-P", "-m", "salver")

_START_SECONDS = 180


class Program:
    """Runs for the length of a `with` block, in `folder`, where it also has its log."""

    def __init__(self, name: str, command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.name = name
        self._command = command
        self._folder = folder
        self._env = {**os.environ, **(env or {})}
        self._log = folder / f"{Path(command[0]).name}-{id(self):x}.log"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def kill(self) -> None:
        """Returns once its workers have gone too, so that its ports are free."""
        if self._process.poll() is None:
            family = _family(self._process.pid)
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
            psutil.wait_procs(family[1:], timeout=2)

    def check_running(self) -> None:
        if (code := self._process.poll()) is not None:
            raise Failure(f"{self.name} exited with code {code}. {log_tail(self._log)}")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            self.check_running()
            if time.monotonic() > deadline:
                raise Failure(f"{self.name} was not ready after {_START_SECONDS} s. {log_tail(self._log)}")
            time.sleep(0.02)

    def wait_listening(self, port: int) -> None:
        self.wait_until(lambda: _accepts(port))

    def cpu_seconds(self) -> float:
        self.check_running()
        return cpu_seconds(self._process.pid)

    def memory_mib(self) -> float:
        self.check_running()
        return memory_mib(self._process.pid)

    def peak_mib(self) -> float:
        """The most that its first process has ever had resident."""
        self.check_running()
        return int(Path(f"/proc/{self._process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def module_server(name: str, module: str, folder: Path) -> Iterator[int]:
    """The port of a module of this checkout, which is run as a process of its own with that port as its argument."""
    port = free_port()
    with Program(name, [sys.executable, "-m", module, str(port)], folder, {"PYTHONPATH": str(CHECKOUT)}) as server:
        server.wait_listening(port)
        yield port


def cpu_seconds(pid: int) -> float:
    """User and system time so far, of a process and its descendants."""
    return sum(times.user + times.system for times in (process.cpu_times() for process in _family(pid)))


def memory_mib(pid: int) -> float:
    """The resident memory of a process and its descendants."""
    return sum(process.memory_info().rss for process in _family(pid)) / 2**20


def _family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
