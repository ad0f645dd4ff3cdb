"""From the names on a command line to text."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from serving.text import decode_text, encode_like
from serving.yaml.position import FileError, Position, position_at

STDIN = "-"
MAX_BYTES = 16 << 20

_SUFFIXES = (".yaml", ".yml", ".json")
_NOT_MANIFESTS = ("kustomization.yaml", "kustomization.yml")


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    path: Path | None = None

    def save(self) -> None:
        """Replace the file in one step, so that a full disk or an interrupt loses nothing."""
        if self.path is None or not self.path.is_file():
            raise FileError(Position(self.name), "cannot be rewritten, since it is not a regular file")
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.touch(0o600)
            draft.write_bytes(encode_like(self.text, target.read_bytes()))
            shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as error:
            raise FileError(Position(self.name), f"cannot be rewritten: {error.strerror}") from error
        finally:
            with suppress(OSError):
                draft.unlink()


def expand(names: Iterable[str | Path], *, recursive: bool = False) -> Iterator[str]:
    """Each name, with a folder replaced by its YAML and JSON files."""
    for name in map(str, names):
        if name == STDIN or not Path(name).is_dir():
            yield name
            continue
        files = [
            str(path)
            for path in sorted(Path(name).glob("**/*" if recursive else "*"))
            if path.suffix.lower() in _SUFFIXES and path.name not in _NOT_MANIFESTS and path.is_file()
            if not any(part.startswith(".") for part in path.relative_to(name).parts)
        ]
        if not files:
            raise FileError(Position(name), "the folder has no .yaml, .yml or .json file")
        yield from files


def read_source(name: str) -> Source:
    """A file, or standard input for `-`."""
    if name.startswith(("http://", "https://")):
        raise FileError(Position(name), "URLs are not read; download the file, or pipe it to `-f -`")
    path, name = (None, "<stdin>") if name == STDIN else (Path(name), name)
    try:
        with path.open("rb") if path else sys.stdin.buffer as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(Position(name), (error.strerror or str(error)).lower()) from error
    except ValueError as error:
        raise FileError(Position(name), "cannot be read twice") from error
    if len(data) > MAX_BYTES:
        raise FileError(Position(name), f"is over {MAX_BYTES >> 20} MiB, the most that is read; split it")
    try:
        return Source(name, decode_text(data), path)
    except UnicodeDecodeError as error:
        readable = decode_text(error.object[: error.start], "replace")
        cause = f"the byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()}; save the file as UTF-8"
        raise FileError(position_at(name, readable, len(readable)), cause) from error
