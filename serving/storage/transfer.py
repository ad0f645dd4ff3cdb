"""Copying remote files to disk: several at once, a large one in parts, and each part on from where it broke."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from serving.storage.encodings import decode
from serving.storage.errors import DownloadError, StartAgain, describe
from serving.storage.folder import Folder, Readable
from serving.storage.job import Job

PART_BYTES = 16 << 20
# After each failure in a row that brought no byte.
RETRY_SECONDS = (0.25, 1.0, 2.0, 4.0, 8.0)
_SMALLEST_CHUNK = 16 << 10
_QUICK_SECONDS = 0.1

_Tasks = Sequence[Callable[[], None]]


@dataclass(frozen=True, slots=True)
class RemoteFile:
    size: int | None
    open: Callable[[range | None], AbstractContextManager[Readable]]
    """Gives those bytes, or all, of the version that was listed. Raises StartAgain if that has gone."""
    in_parts: bool = True
    media_type: str = ""
    encoding: str = ""
    is_intact: Callable[[Iterator[bytes]], bool] | None = None
    """Is given what has arrived."""
    version: str = ""
    """Differs whenever the bytes do. Empty if the store has no such thing."""


@dataclass(frozen=True)
class Parallelism:
    files: int = 4
    connections: int = 16


class _Broken(Exception):
    """The connection failed, which another may not."""


def transfer(files: Mapping[str, RemoteFile], folder: Folder, parallelism: Parallelism) -> None:
    version = version_of(files)
    if not folder.restore(version):
        _copy_files(files, folder, parallelism)
        folder.keep(version, files)
    for name, file in files.items():
        decode(folder, name, file.encoding)


def version_of(files: Mapping[str, RemoteFile]) -> str:
    """Empty unless each has one."""
    if not (files and all(file.version for file in files.values())):
        return ""
    listing = sorted((name, file.size, file.encoding, file.version) for name, file in files.items())
    return hashlib.sha256(ascii(listing).encode()).hexdigest()


def _copy_files(files: Mapping[str, RemoteFile], folder: Folder, parallelism: Parallelism) -> None:
    folder.job.expected_bytes = sum(file.size or 0 for file in files.values())
    folder.require_room(folder.job.expected_bytes)
    job, paths = folder.job, {name: folder.place(name) for name in files}
    if len(set(paths.values())) < len(paths):
        raise DownloadError("two of its files have the same path, but for extra slashes or dots")

    if sum(len(_parts_of(file)) for file in files.values()) == 1:
        # Starting the threads would add about a third to the CPU time of a small download.
        ((name, file),) = files.items()
        _copy_file(file, paths[name], job, _run_here)
    else:
        connections = min(parallelism.connections, job.connections)
        at_once = min(parallelism.files, connections)
        with ThreadPoolExecutor(connections) as parts, ThreadPoolExecutor(at_once) as wholes:
            run_parts = partial(_run_on, parts)
            _run_on(wholes, [partial(_copy_file, file, paths[name], job, run_parts) for name, file in files.items()])
    job.check()


def _run_here(tasks: _Tasks) -> None:
    for task in tasks:
        task()


def _run_on(threads: Executor, tasks: _Tasks) -> None:
    """A task that fails stops the job, which keeps the error."""
    wait([threads.submit(task) for task in tasks])


def _parts_of(file: RemoteFile) -> list[tuple[int, int | None]]:
    """Where each starts and stops."""
    starts = range(0, file.size, PART_BYTES) if file.size and file.in_parts else range(1)
    return list(zip(starts, [*starts[1:], file.size], strict=True))


def _copy_file(file: RemoteFile, path: Path, job: Job, run_parts: Callable[[_Tasks], None]) -> None:
    with job.working():
        path.touch()
        run_parts([partial(_copy_part, file, path, job, *part) for part in _parts_of(file)])
        job.advance()
        if file.is_intact and not file.is_intact(_chunks_of(path, job)):
            raise StartAgain(f"{path.name} is not the file that was listed: it has changed, or was damaged on the way")


def _chunks_of(path: Path, job: Job) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from job.chunks(file.read)


def _copy_part(file: RemoteFile, path: Path, job: Job, start: int, stop: int | None) -> None:
    with job.working(), path.open("r+b") as target:
        target.seek(start)
        pauses = list(RETRY_SECONDS)
        while (position := target.tell()) != stop:
            try:
                _receive(file, target, stop, job)
                return
            except _Broken as broken:
                job.check()
                if stop is None:
                    raise StartAgain(f"the download of {path.name} broke off: {broken}") from broken
                if target.tell() > position:
                    pauses = list(RETRY_SECONDS)
                elif pauses:
                    job.pause(pauses.pop(0))
                else:
                    # A server may take only one connection from each client.
                    kind = DownloadError if (start, stop) == (0, file.size) else StartAgain
                    raise kind(f"the download of {path.name} keeps breaking off: {broken}") from broken


def _receive(file: RemoteFile, target: BinaryIO, stop: int | None, job: Job) -> None:
    position, size, writing = target.tell(), _SMALLEST_CHUNK, False
    try:
        with file.open(None if stop is None or (position, stop) == (0, file.size) else range(position, stop)) as body:
            began = time.monotonic()
            while position != stop and (chunk := body.read(size if stop is None else min(size, stop - position))):
                writing = True
                position += target.write(chunk)
                writing = False
                job.advance(len(chunk))
                # A read waits for all that it asks for, and a slow link must still be seen to move.
                began, before = time.monotonic(), began
                size = min(2 * size, job.chunk_bytes) if began - before < _QUICK_SECONDS else _SMALLEST_CHUNK
            if stop == file.size and body.read(1):
                raise StartAgain("the server sent more than the file's size")
    except Exception as error:  # Each HTTP library has a tree of its own.
        if writing or isinstance(error, DownloadError):
            raise
        raise _Broken(describe(error)) from error
    if stop is not None and position < stop:
        raise _Broken(f"it ended at byte {position:,} of {file.size:,}")
