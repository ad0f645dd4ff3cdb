"""The folder that one download fills. All that is fetched is written through it, so nothing can land outside."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO

MOST_ENTRIES = 100_000


class DownloadError(Exception):
    """A model could not be fetched. The message is shown to the user."""


class Abandoned(Exception):
    """The model changed or went while it was being fetched."""


class Output:
    """An open file that ends its download when that is no longer wanted."""

    def __init__(self, file: BinaryIO, abandoned: threading.Event) -> None:
        self._file = file
        self._abandoned = abandoned

    def write(self, data: bytes, /) -> int:
        if self._abandoned.is_set():
            raise Abandoned
        return self._file.write(data)

    def seek(self, offset: int, /) -> int:
        """Google's SDK rewinds when it resumes a download."""
        return self._file.seek(offset)


class Folder:
    """It never holds a link, so a path with no `..` stays inside."""

    def __init__(self, path: Path, abandoned: threading.Event) -> None:
        self._path = path
        self._abandoned = abandoned
        self._entries = 0

    @contextmanager
    def create(self, name: str) -> Iterator[Output]:
        path = self._resolve(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            yield Output(file, self._abandoned)

    def make_directory(self, name: str) -> None:
        self._resolve(name).mkdir(parents=True, exist_ok=True)

    @property
    def archive(self) -> Path:
        """Where `create_archive` writes: beside the folder, since an archive is no part of the model."""
        return self._path.with_name("archive")

    @contextmanager
    def create_archive(self) -> Iterator[Output]:
        with self.archive.open("wb") as file:
            yield Output(file, self._abandoned)

    def require_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self._path).free):
            raise DownloadError(f"the model needs {size:,} bytes and its volume has {free:,} free")

    def _resolve(self, name: str) -> Path:
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts or "\0" in name:
            raise DownloadError(f"the path {name!r} leads outside the model's folder")
        self._entries += 1
        if self._entries > MOST_ENTRIES:
            raise DownloadError(f"the model has more than {MOST_ENTRIES:,} files")
        return self._path / relative
