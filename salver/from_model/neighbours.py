"""What lies beside a model's file, and matters to it."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from serving.pod.server.files.encodings import Encoding, encoding_by_content, encoding_of
from serving.pod.server.files.pickles import decompressed
from serving.pod.server.files.roles import Role, SavedFile
from serving.pod.server.files.search import visible

# What exporters add to an ONNX file's name for the file of its weights.
_WEIGHTS_SUFFIXES = (".data", "_data")
_MOST_NEIGHBOURS = 20
_SAMPLE_BYTES = 4 << 20
# The package of a class or function, as pickle writes it since protocol 4, and before that.
_PACKAGE = re.compile(rb"\x8c.(\w+)[\w.]*\x94(?:\x8c.[\w.]+\x94|h.)\x93|c(\w{1,80})[\w.]{0,200}\n[\w.]+\n", re.DOTALL)


def needs_its_folder(file: Path) -> bool:
    """Whether it cannot load without weights or modules that are there."""
    match encoding_of(file) or encoding_by_content(file):
        case Encoding.ONNX:
            return any(Path(f"{file}{suffix}").is_file() for suffix in _WEIGHTS_SUFFIXES)
        case Encoding.PICKLE:
            places = (root / name for name in _packages_in(file) for root in (file.parent, file.parent / "code"))
            return any(place.with_suffix(".py").is_file() or any(place.glob("*.py")) for place in places)
    return False


def preprocessing_beside(file: Path) -> list[str]:
    """The names of saved scalers, encoders and the like. The server would refuse a folder that has one."""
    with suppress(OSError):
        others = (path for path in visible(file.parent) if path != file and path.is_file())
        saved = (SavedFile(path, encoding) for path in others if (encoding := encoding_of(path)))
        return [each.path.name for each in islice(saved, _MOST_NEIGHBOURS) if each.role is Role.PREPROCESSING]
    return []


def _packages_in(pickle: Path) -> set[str]:
    try:
        with decompressed(pickle) as stream:
            start = stream.read(_SAMPLE_BYTES)
    except Exception:  # Each decompressor has errors of its own, and loading reports them.
        return set()
    return {(new or old).decode() for new, old in _PACKAGE.findall(start)}
