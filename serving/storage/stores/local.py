"""A file or folder on this machine. Its files are linked, not copied."""

import os
from collections.abc import Iterator
from pathlib import Path

from serving.storage.archives import unpack_if_archive
from serving.storage.errors import DownloadError
from serving.storage.folder import Folder
from serving.storage.patterns import NONE_CHOSEN, Patterns


def link_local(uri: str, folder: Folder) -> None:
    if not (given := uri.removeprefix("file://")):
        raise DownloadError("the path is empty")
    source = Path(given).absolute()
    if not source.exists():
        raise DownloadError(f"the path {source} does not exist")
    files = _files_in(source, folder) if source.is_dir() else {source.name: source}
    for name, path in files.items():
        folder.place(name).symlink_to(path)
    if len(files) == 1 and all(path.is_file() for path in files.values()):
        unpack_if_archive(folder, next(iter(files)))


def _files_in(source: Path, folder: Folder) -> dict[str, Path]:
    patterns, files = Patterns.from_environment(), {}
    entries = {str(path.relative_to(source)): path for path in _walk(source, folder.scratch.parent.resolve())}
    for name, path in entries.items():
        if not patterns.choose(name):
            continue
        if path.is_dir() and not path.is_symlink():
            folder.make_directory(name)
        else:
            files[name] = path
    if not files:
        raise DownloadError(NONE_CHOSEN if patterns.allow or patterns.ignore else f"the folder {source} has no files")
    return files


def _walk(source: Path, work: Path) -> Iterator[Path]:
    """Hidden entries at the top, such as `.git`, are no part of the model."""
    for parent, folders, files in os.walk(source):
        for names in (folders, files) if Path(parent) == source else ():
            names[:] = [name for name in names if not name.startswith(".")]
        folders[:] = [name for name in folders if Path(parent, name).resolve() != work]
        yield from (Path(parent, name) for name in (*folders, *files))
