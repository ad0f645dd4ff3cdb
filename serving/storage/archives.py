"""Unpacking a downloaded zip or tar file."""

import shutil
import tarfile
import zipfile
import zlib
from typing import IO

from serving.storage.folder import DownloadError, Folder


def unpack(folder: Folder) -> None:
    """Fill the folder from its archive, whose kind is told from the content."""
    try:
        if tarfile.is_tarfile(folder.archive):
            _unpack_tar(folder)
        elif zipfile.is_zipfile(folder.archive):
            _unpack_zip(folder)
        else:
            raise DownloadError("it is marked as an archive but is neither a tar nor a zip file")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DownloadError(f"the archive is damaged: {error}") from error
    folder.archive.unlink()


def _unpack_zip(folder: Folder) -> None:
    with zipfile.ZipFile(folder.archive) as archive:
        folder.require_room(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if member.is_dir():
                folder.make_directory(member.filename)
                continue
            with archive.open(member) as source, folder.create(member.filename) as target:
                shutil.copyfileobj(source, target)


def _unpack_tar(folder: Folder) -> None:
    with tarfile.open(folder.archive) as archive:
        for member in archive:
            if member.isdir():
                folder.make_directory(member.name)
                continue
            folder.require_room(member.size)
            with _content(archive, member) as source, folder.create(member.name) as target:
                shutil.copyfileobj(source, target)


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    """A link gives the content of the member that it names, so that it becomes a copy."""
    try:
        content = archive.extractfile(member)
    except (KeyError, RecursionError):
        content = None
    if content is None:
        raise DownloadError(f"{member.name!r} is neither a file, a folder nor a link to a file in the archive")
    return content
