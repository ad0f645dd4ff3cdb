"""The objects of a Git pack, read in pieces. Dulwich holds each in memory three times, and one may be a whole model.

The format is in Git's manual page gitformat-pack(5).
"""

import hashlib
import io
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from dulwich.object_format import ObjectFormat
from dulwich.objects import ShaFile
from dulwich.pack import OFS_DELTA, REF_DELTA, read_pack_header

from serving.storage.errors import DownloadError
from serving.storage.folder import Folder, Readable

_KINDS = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}
_INPUT_BYTES = 16 << 10
_LARGEST_TREE = 16 << 20
_DAMAGED = "the repository arrived damaged or incomplete"


class _Span(NamedTuple):
    """An object or a delta, inflated."""

    kind: int
    start: int
    size: int


class Objects:
    """They lie end to end in `file`. Each is known by the hash of what arrived, so a damaged one is not found."""

    def __init__(self, file: BinaryIO, object_format: ObjectFormat, folder: Folder) -> None:
        self._file = file
        self._format = object_format
        self._folder = folder
        self._spans: dict[bytes, _Span] = {}

    def add_pack(self, pack: BinaryIO) -> None:
        # A pack names a delta's base by its place in the pack or by its hash, and the base may be a delta too.
        deltas: dict[int | bytes, list[tuple[int, _Span]]] = defaultdict(list)
        whole: list[tuple[int, _Span]] = []
        count = read_pack_header(pack.read)[1]
        self._folder.require_few(count // 2)  # A file may come with a tree of its own.
        for _ in range(count):
            place = pack.tell()
            kind, size = _kind_and_size(pack)
            base: int | bytes | None = None
            if kind == OFS_DELTA:
                base = place - _distance(pack)
            elif kind == REF_DELTA:
                base = pack.read(self._format.oid_length).hex().encode()
            span = self._append(kind, size, self._inflate(pack))
            (whole if base is None else deltas[base]).append((place, span))
        while whole:
            place, span = whole.pop()
            self._spans[name := self._hash(span)] = span
            whole += [(at, self._apply(delta, span)) for at, delta in deltas.pop(place, []) + deltas.pop(name, [])]

    def __getitem__(self, name: bytes) -> ShaFile:
        """A commit or a tree."""
        if (span := self._span(name)).size > _LARGEST_TREE:
            raise DownloadError(f"the repository has a commit or a folder's listing of over {_LARGEST_TREE >> 20} MiB")
        return ShaFile.from_raw_string(span.kind, self.open(name).read(span.size), object_format=self._format)

    def open(self, name: bytes) -> Readable:
        return _Reader(self._file, self._span(name))

    def _span(self, name: bytes) -> _Span:
        if name not in self._spans:
            raise DownloadError(_DAMAGED)
        return self._spans[name]

    def _append(self, kind: int, size: int, chunks: Iterable[bytes]) -> _Span:
        self._folder.require_room(size)
        start, left = self._file.tell(), size
        for chunk in chunks:
            self._folder.job.advance(len(chunk))
            if (left := left - self._file.write(chunk)) < 0:
                break
        if left:
            raise DownloadError(_DAMAGED)
        self._file.flush()
        return _Span(kind, start, size)

    def _inflate(self, pack: BinaryIO) -> Iterator[bytes]:
        inflater = zlib.decompressobj()
        while not inflater.eof:
            packed = inflater.unconsumed_tail or pack.read(_INPUT_BYTES)
            try:
                chunk = inflater.decompress(packed, self._folder.job.chunk_bytes)
            except zlib.error as error:
                raise DownloadError(_DAMAGED) from error
            if not (chunk or packed):
                raise DownloadError(_DAMAGED)
            yield chunk
        pack.seek(-len(inflater.unused_data), io.SEEK_CUR)

    def _chunks(self, span: _Span) -> Iterator[bytes]:
        return self._folder.job.chunks(_Reader(self._file, span).read)

    def _hash(self, span: _Span) -> bytes:
        digest = hashlib.new(self._format.name, b"%s %d\0" % (_KINDS.get(span.kind, b""), span.size))
        for chunk in self._chunks(span):
            digest.update(chunk)
        return digest.hexdigest().encode()

    def _apply(self, delta: _Span, base: _Span) -> _Span:
        steps = _Reader(self._file, delta)
        _, size = _number(steps), _number(steps)
        return self._append(base.kind, size, self._pieces(steps, base))

    def _pieces(self, steps: Readable, base: _Span) -> Iterator[bytes]:
        """Each step either brings its own bytes, or names some of the base's."""
        while step := steps.read(1):
            if step[0] < 0x80:
                yield steps.read(step[0])
                continue
            fields = bytes(_byte(steps) if step[0] >> bit & 1 else 0 for bit in range(7))
            offset, size = int.from_bytes(fields[:4], "little"), int.from_bytes(fields[4:], "little") or 0x10000
            if offset + size > base.size:
                raise DownloadError(_DAMAGED)
            yield from self._chunks(_Span(base.kind, base.start + offset, size))


class _Reader(Readable):
    def __init__(self, file: BinaryIO, span: _Span) -> None:
        self._descriptor, self._position, self._stop = file.fileno(), span.start, span.start + span.size

    def read(self, size: int, /) -> bytes:
        chunk = os.pread(self._descriptor, min(size, self._stop - self._position), self._position)
        self._position += len(chunk)
        return chunk


def _byte(source: Readable) -> int:
    if not (byte := source.read(1)):
        raise DownloadError(_DAMAGED)
    return byte[0]


def _digits(source: Readable) -> Iterator[int]:
    """Seven bits to a byte. The eighth says that more follow."""
    for _ in range(10):
        yield (byte := _byte(source)) & 0x7F
        if byte < 0x80:
            return
    raise DownloadError(_DAMAGED)


def _number(source: Readable) -> int:
    return sum(digit << 7 * index for index, digit in enumerate(_digits(source)))


def _kind_and_size(pack: Readable) -> tuple[int, int]:
    number = _number(pack)
    return number >> 4 & 7, number >> 7 << 4 | number & 15


def _distance(pack: Readable) -> int:
    distance = -1
    for digit in _digits(pack):
        distance = (distance + 1) << 7 | digit
    return distance
