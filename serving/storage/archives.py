"""Telling an archive of a model from a model that is built like one, and unpacking the first."""

import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from serving.storage.errors import DownloadError
from serving.storage.folder import Folder
from serving.storage.job import CHUNK_BYTES
from serving.storage.links import follow_parent

_ARCHIVE_NAME = re.compile(r"\.(zip|tar|tar\.(gz|bz2|xz)|tgz|taz|tz|tbz2|txz)$")
_ARCHIVE_TYPE = re.compile(r"application/(x-)?(zip|zip-compressed|tar|gtar)")
# Files that their own library opens, and that may be zip or tar files by content.
_MODEL_NAME = re.compile(
    r"\.(pt|pth|pt2|ptl|ckpt|torchscript|keras|skops|npz|mar|q?nemo|bento|bentomodel|dlc|task|jar|whl"
    r"|joblib|pkl|pickle)$"
)
# PyTorch's examples give this name to what `torch.save` writes.
_CHECKPOINT_NAME = re.compile(r"\.(pt|pth|ckpt)\.tar$")
# A name with no extension but a version's digits, or a script's, says nothing of the content.
_SILENT_NAME = re.compile(r"[^.]*|.*\.(\d[^.]*|php|aspx?|ashx|jsp|cgi|do|download)")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)


def unpack_if_archive(folder: Folder, name: str, media_type: str = "") -> bool:
    """Replace a model's only file with its members, if it is an archive."""
    try:
        kind = _archive_kind(folder.path / name, media_type)
        if kind is None:
            return False
        archive = folder.set_aside(name)
        (_unpack_tar if kind == "tar" else _unpack_zip)(archive, folder)
    except _DAMAGE as error:
        raise DownloadError(f"the archive is damaged: {error}") from error
    archive.unlink()
    if all(path.is_dir() for path in folder.path.rglob("*")):
        raise DownloadError("the archive holds no file")
    return True


def _archive_kind(path: Path, media_type: str) -> Literal["tar", "zip"] | None:
    name = path.name.lower()
    if _MODEL_NAME.search(name):
        return None
    named = bool(_ARCHIVE_NAME.search(name)) and not _CHECKPOINT_NAME.search(name)
    typed = bool(_ARCHIVE_TYPE.fullmatch(media_type))
    silent = bool(_SILENT_NAME.fullmatch(name))
    if _is_tar(path):
        return "tar"
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    if named and (is_zip or zipfile.is_zipfile(path)):
        # PyTorch's tutorial names its checkpoints `.tar`.
        return None if name.endswith(".tar") and _is_saved_model(path) else "zip"
    if is_zip:
        return "zip" if (typed or silent) and not _is_saved_model(path) else None
    if named:
        raise DownloadError(f"{path.name} is named like an archive but is neither a tar nor a zip file")
    return None


def _is_tar(path: Path) -> bool:
    """`tarfile` takes anything that begins with a block of zeros, as weights may, for an empty archive."""
    try:
        with tarfile.open(path) as archive:
            return archive.next() is not None
    except _DAMAGE:
        return False


def _is_saved_model(path: Path) -> bool:
    """Whether a zip file is what PyTorch, Keras, skops, TorchServe or NumPy writes."""
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    inner = {name.partition("/")[2] for name in names}
    return (
        {"data.pkl", "version"} <= inner
        or {"data.pkl", ".data/version"} <= inner
        or "archive_format" in inner
        or {"config.json", "metadata.json", "model.weights.h5"} <= names
        or "MAR-INF/MANIFEST.json" in names
        or all(name.endswith((".npy", ".npz")) or name == "schema.json" for name in names)
    )


def _unpack_zip(path: Path, folder: Folder) -> None:
    with zipfile.ZipFile(path) as archive:
        folder.require_room(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if member.flag_bits & 1:
                raise DownloadError("the archive needs a password")
            if member.is_dir():
                folder.make_directory(member.filename.lstrip("/"))
                continue
            with archive.open(member) as content:
                folder.write(member.filename.lstrip("/"), content)


def _unpack_tar(path: Path, folder: Folder) -> None:
    links: dict[str, str] = {}
    with tarfile.open(path, encoding="utf-8") as archive:
        for member in archive:
            name = follow_parent(member.name, links)
            if member.isdir():
                if name not in links:
                    folder.make_directory(name)
            elif member.issym():
                links[name] = member.linkname
                folder.require_few(len(links))
            elif member.islnk():
                _copy(follow_parent(member.linkname, links), name, folder, links)
            elif content := archive.extractfile(member):
                links.pop(name, None)
                folder.require_room(member.size)
                with content:
                    folder.write(name, content, executable=bool(member.mode & 0o100))
            else:
                raise DownloadError(f"{member.name!r} is neither a file, a folder nor a link")
        _check_end(archive)
    folder.link(links)


def _copy(original: str, name: str, folder: Folder, links: dict[str, str]) -> None:
    """A hard link becomes a copy, made from the disk: to go back in a compressed archive is to read it all again."""
    if original in links:
        links[name] = links[original]
        return
    if not (path := folder.path / original).is_file():
        raise DownloadError(f"{name!r} is a link to {original!r}, which is no file in the archive")
    links.pop(name, None)
    folder.require_room((status := path.stat()).st_size)
    with path.open("rb") as content:
        folder.write(name, content, executable=bool(status.st_mode & 0o100))


def _check_end(archive: tarfile.TarFile) -> None:
    """`tarfile` ends quietly at a header that is cut or garbled, and never reaches a compressed file's checksum."""
    stream = archive.fileobj
    stream.seek(archive.offset)
    if stream.read(tarfile.BLOCKSIZE).strip(b"\0"):
        raise tarfile.ReadError("a member's header cannot be read")
    try:
        while stream.read(CHUNK_BYTES):
            pass
    except gzip.BadGzipFile as error:
        # This complaint is of stray bytes after the checksum, which was right.
        if not str(error).startswith("Not a gzipped file"):
            raise
