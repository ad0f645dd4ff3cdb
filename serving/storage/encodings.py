"""What a `Content-Encoding` means for a file that has arrived as it was sent.

Servers give the same header to a stored `.gz` file and to one that they compress on the way. Only the name and the
bytes tell which it is.
"""

import gzip
import zlib
from typing import BinaryIO

from serving.storage.errors import DownloadError
from serving.storage.folder import Folder, Readable

GZIP_MAGIC = b"\x1f\x8b"
_GZIP_NAMES = (".gz", ".tgz", ".gzip")
_UNREADABLE = {"br": ".br", "zstd": ".zst", "compress": ".z"}


def decode(folder: Folder, name: str, encodings: str) -> None:
    """Undo what the server did to the file. Values such as `utf-8` and `aws-chunked` say nothing of its bytes."""
    for encoding in reversed(encodings.lower().replace(" ", "").split(",")):
        try:
            if encoding in ("gzip", "x-gzip") and _was_gzipped(folder, name):
                with gzip.open(aside := folder.set_aside(name)) as content:
                    folder.write(name, content)
                aside.unlink()
            elif encoding == "deflate":
                with (aside := folder.set_aside(name)).open("rb") as file:
                    folder.write(name, _Inflated(file))
                aside.unlink()
            elif encoding in _UNREADABLE and not name.lower().endswith(_UNREADABLE[encoding]):
                raise DownloadError(f"the server compressed {name} with {encoding}, which was not asked for")
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise DownloadError(f"the server's {encoding} encoding of {name} is damaged: {error}") from error


def _was_gzipped(folder: Folder, name: str) -> bool:
    with (folder.path / name).open("rb") as file:
        if file.read(2) != GZIP_MAGIC:
            return False
    with gzip.open(folder.path / name) as content:
        return not name.lower().endswith(_GZIP_NAMES) or content.read(2) == GZIP_MAGIC


class _Inflated(Readable):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._inflater = zlib.decompressobj()

    def read(self, size: int, /) -> bytes:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(size)
            if chunk := self._inflater.decompress(packed, size):
                return chunk
            if not packed:
                raise EOFError("it ends too soon")
        return b""
