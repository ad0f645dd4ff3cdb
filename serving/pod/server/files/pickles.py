"""Files from pickle, joblib and cloudpickle."""

import bz2
import gzip
import importlib
import inspect
import io
import lzma
import pickle
import platform
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from serving.pod.server.files.mistakes import cut_off
from serving.pod.server.files.modules import OwnModules, missing_module, saved_from_main, without_prefix
from serving.pod.server.files.versions import SKLEARN_VERSION, version_in, version_note
from serving.pod.server.formats import IMPORTING, SKLEARN, LoadError, import_library, summary

_CHUNK, _SEAM = 1 << 20, 64
_DAMAGED = (EOFError, pickle.UnpicklingError, struct.error, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


class _NeedsJoblib(Exception):
    """joblib writes arrays between the opcodes, where only its own unpickler can pass."""


class _VersionReader(io.RawIOBase):
    """Looks for scikit-learn's version in the bytes that pass, which saves reading the file again."""

    def __init__(self, stream: Any) -> None:
        self.version: str | None = None
        self.ran_out = False
        self._stream = stream
        self._tail = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        space = memoryview(buffer).cast("B")[:_CHUNK]
        try:
            chunk = space[: self._stream.readinto(space)]
        except EOFError:  # A compressed stream that ends early.
            chunk = space[:0]
        self.ran_out = not chunk
        if self.version is None:
            seam = self._tail + chunk[:_SEAM]
            self.version = version_in(seam, SKLEARN_VERSION) or version_in(chunk, SKLEARN_VERSION)
            self._tail = (self._tail + chunk[-_SEAM:])[-_SEAM:]
        return len(chunk)


def read_pickle(path: Path, modules: OwnModules) -> tuple[Any, str]:
    """The object, and the note on versions."""
    try:
        try:
            # Python's own unpickler is many times quicker than joblib's, and is there when joblib is not.
            return _unpickle(path, modules, pickle.Unpickler)
        except _NeedsJoblib:
            return _unpickle(path, modules, importlib.import_module("joblib.numpy_pickle").NumpyUnpickler)
    except LoadError:
        raise
    except (Exception, SystemExit) as error:  # Unpickling runs the model's own code, which can raise anything.
        raise missing_module(path, error) or _explain(path, error) from error


@contextmanager
def decompressed(path: Path) -> Iterator[Any]:
    """The file's content, through whichever compressor joblib used."""
    with path.open("rb") as file:
        magic = file.peek(4)
        if magic.startswith(b"\x1f\x8b"):
            yield gzip.GzipFile(fileobj=file)
        elif magic.startswith(b"BZh"):
            yield bz2.BZ2File(file)
        elif magic.startswith((b"\xfd7z", b"\x5d\0\0")):
            with lzma.open(file) as stream:
                yield stream
        elif magic.startswith(b"\x78"):
            yield importlib.import_module("joblib.compressor").BinaryZlibFile(file)
        elif magic.startswith(b"\x04\x22\x4d\x18"):
            yield importlib.import_module("lz4.frame").open(file)
        else:
            yield file


def _unpickle(path: Path, modules: OwnModules, base: Any) -> tuple[Any, str]:
    class Unpickler(base):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            if base is pickle.Unpickler and module.startswith("joblib.numpy_pickle"):
                raise _NeedsJoblib
            if module in ("__main__", "__mp_main__"):
                raise saved_from_main(path, name)
            with IMPORTING:
                found = super().find_class(modules.home_of(module, name), name)
            return _with_own_imports(found, name, modules) if module.startswith("cloudpickle.") else found

    with decompressed(path) as stream:
        reader = _VersionReader(stream)
        file = io.BufferedReader(reader, _CHUNK // 16)
        arguments: tuple[Any, ...] = (file,)
        if base is not pickle.Unpickler:
            # joblib 1.5 added a parameter.
            takes_order = "ensure_native_byte_order" in inspect.signature(base).parameters
            arguments = (str(path), file, True) if takes_order else (str(path), file)
        try:
            content = Unpickler(*arguments).load()
        except Exception as error:
            # A pickle says where it ends, so only one that is not whole reads on to the end of the file.
            if reader.ran_out:
                raise LoadError(cut_off(path)) from error
            raise
    return content, version_note(SKLEARN, reader.version)


def _with_own_imports(found: Any, name: str, modules: OwnModules) -> Any:
    """cloudpickle's helpers rebuild modules and functions by themselves, and would pass over the model's modules."""

    def make_function(code: Any, scope: dict[str, Any], *rest: Any) -> FunctionType:
        # A function takes its builtins when it is made, and keeps them although cloudpickle resets the key.
        scope["__builtins__"] = modules.builtins()
        return FunctionType(code, scope, *rest)

    return {"subimport": modules.import_module, "_make_function": make_function}.get(name, found)


def saved_version(path: Path) -> str | None:
    """The version of scikit-learn that wrote a file which cannot be loaded."""
    with suppress(OSError, *_DAMAGED), decompressed(path) as stream:
        reader = _VersionReader(stream)
        while reader.version is None and reader.read(_CHUNK):
            pass
        return reader.version
    return None


def _explain(path: Path, error: BaseException) -> LoadError:
    with suppress(OSError, *_DAMAGED), decompressed(path) as stream:
        if stream.read(262).endswith(b"ustar"):
            return LoadError(f"{path.name} is an archive. Extract it, and serve what it holds.")
    saved = saved_version(path)
    fix = version_note(SKLEARN, saved)
    if not fix and isinstance(error, _DAMAGED):
        fix = "It is damaged, or is not a pickle. Save it again with joblib.dump."
    program = f"Python {platform.python_version()}"
    if saved:
        with suppress(LoadError):
            program = f"{SKLEARN.library} {import_library(SKLEARN)}"
    return LoadError(f"{program} cannot read {path.name}: {without_prefix(summary(error))}. {fix}".rstrip())
