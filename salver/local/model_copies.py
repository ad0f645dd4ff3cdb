"""A copy of each version of a model on the user's disk that a pod may still have to load.

People retrain into the same file. Without a copy, the next pod of a stable revision would load its canary's model, even
one that was aborted, and two replicas could answer differently.
"""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

VERSION_ANNOTATION = "local.salver.dev/files"
"""On a component, and so on its pods: the fingerprint that its model's files had when it was applied."""

_MOST_BYTES = 512 << 20
_MOST_ENTRIES = 2000
_SPARE_BYTES = 1 << 30


class ModelCopies:
    """Each version has a folder, in which its files lie under their whole paths."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, version: str, paths: Sequence[Path]) -> None:
        """All or nothing. What is too large, or cannot be read, is left for pods to load from where it is."""
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            entries = list(itertools.islice(itertools.chain(*map(_entries, paths)), _MOST_ENTRIES + 1))
            size = sum(entry.stat().st_size for entry in entries)
            room = min(_MOST_BYTES, shutil.disk_usage(self._folder).free - _SPARE_BYTES)
            if len(entries) > _MOST_ENTRIES or size > room:
                return
            with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as scratch:
                for entry in entries:
                    _copy(entry, Path(scratch, version, *entry.parts[1:]), is_named=entry in paths)
                Path(scratch, version).rename(self._folder / version)

    def uri_of(self, version: str, uri: str) -> str:
        """That of the copy, or `uri` itself if there is none."""
        copy = f"{self._folder / version}{uri.removeprefix('file://')}"
        is_kept = version.isalnum() and uri.startswith("file:///") and os.path.exists(copy)  # noqa: PTH110 - never raises
        return f"file://{copy}" if is_kept else uri

    def versions(self) -> set[str]:
        return {path.name for path in self._folder.glob("[!.]*")}

    def discard(self, versions: Collection[str]) -> None:
        for version in versions:
            shutil.rmtree(self._folder / version, ignore_errors=True)


def _entries(path: Path) -> Iterator[Path]:
    """As the storage initializer would take them: hidden ones at the top are no part of a model."""
    yield path
    for parent, folders, files in os.walk(path):
        for names in (folders, files):
            hidden = "." if Path(parent) == path else ()
            names[:] = [name for name in names if name != "__pycache__" and not name.startswith(hidden)]
        yield from (Path(parent, name) for name in (*folders, *files))


def _copy(entry: Path, target: Path, *, is_named: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if entry.is_file():
        shutil.copy(entry, target)
    elif entry.is_dir() and (is_named or not entry.is_symlink()):
        target.mkdir(exist_ok=True)
    else:
        target.symlink_to(entry)
