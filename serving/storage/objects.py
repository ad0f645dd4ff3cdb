"""What a path means in a store of objects, whichever store it is."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from serving.storage.archives import unpack_if_archive
from serving.storage.errors import DownloadError, Refused
from serving.storage.folder import Folder
from serving.storage.job import STALL_SECONDS
from serving.storage.patterns import NONE_CHOSEN, Patterns
from serving.storage.transfer import Parallelism, RemoteFile, transfer

Entry = tuple[str, RemoteFile | None]
"""A whole key, and its file. A folder has none."""

_HADOOP_FOLDER = "_$folder$"


class Store(ABC):
    parallelism = Parallelism()
    stall_seconds: float = STALL_SECONDS
    keeps_whole_keys = False

    @abstractmethod
    def list(self, prefix: str) -> Iterator[Entry]:
        """All that is under a prefix, which is empty or ends in a slash."""

    @abstractmethod
    def find(self, key: str) -> RemoteFile | None: ...


def fetch_objects(store: Store, path: str, folder: Folder, *, in_parts: bool) -> None:
    """Fetch the folder at `path`, or if there is none, the one object."""
    with folder.job.watched(store.stall_seconds):
        files = _files_at(store, path.strip("/"), folder)
        if not in_parts:
            files = {name: replace(file, in_parts=False) for name, file in files.items()}
        transfer(files, folder, store.parallelism)
    # An empty file beside an archive, such as Spark's _SUCCESS, does not count.
    filled = [name for name, file in files.items() if file.size != 0] or list(files)
    if len(filled) == 1:
        unpack_if_archive(folder, filled[0], files[filled[0]].media_type)


def _files_at(store: Store, path: str, folder: Folder) -> Mapping[str, RemoteFile]:
    name = path.rpartition("/")[2]
    try:
        entries = _entries_under(store, f"{path}/" if path else "", folder)
    except Refused:
        # Credentials may allow one object to be read, and nothing to be listed.
        with suppress(Refused):
            if path and (file := store.find(path)):
                return {name: file}
        raise
    if any(entries.values()):
        return _chosen(entries, folder)
    if path and (file := store.find(path)) and (file.size != 0 or not entries):
        return {name: file}
    raise DownloadError("the store has no object at or under that path")


def _entries_under(store: Store, prefix: str, folder: Folder) -> dict[str, RemoteFile | None]:
    entries: dict[str, RemoteFile | None] = {}
    for key, file in store.list(prefix):
        name = key if store.keeps_whole_keys else key.removeprefix(prefix)
        is_marker = key.endswith("/") or (key.endswith(_HADOOP_FOLDER) and file and not file.size)
        entries[name.lstrip("/").removesuffix(_HADOOP_FOLDER if is_marker else "")] = None if is_marker else file
        folder.job.advance()
        folder.require_few(len(entries))
    return entries


def _chosen(entries: Mapping[str, RemoteFile | None], folder: Folder) -> dict[str, RemoteFile]:
    """The files that the patterns leave. The folders are made, since an empty one means something to Triton."""
    patterns, files = Patterns.from_environment(), {}
    parents = {str(parent) for name in entries for parent in PurePosixPath(name).parents}
    for name, file in entries.items():
        if not patterns.choose(name):
            continue
        # Some tools mark a folder with an empty object of its name.
        if file is None or (not file.size and name in parents):
            folder.make_directory(name)
        else:
            files[name] = file
    if not files:
        raise DownloadError(NONE_CHOSEN)
    return files
