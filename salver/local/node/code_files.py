"""The files on the user's disk that a container's program is made of, as opposed to those that it writes."""

import contextlib
import hashlib
import itertools
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_SOURCE = (".py", ".pyx", ".so", ".sh", ".js", ".mjs", ".cjs", ".ts", ".r", ".rb", ".jl", ".lua", ".go", ".jar")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".env", ".txt")
_MODELS = (".joblib", ".pkl", ".pickle", ".skops", ".onnx", ".pt", ".pth", ".safetensors", ".gguf", ".ubj", ".keras")
_OUTPUT_LABEL = re.compile(r"(?i)(?<![a-z])(log|logfile|out|output|pid|cache|state|save)(?![a-z]|.conf)")
_SHELL_WORD = re.compile(r"""[^\s;&|()<>"'=]+""")
_INSTALLED = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

_MOST_ENTRIES = 50_000
_MOST_FILES = 5_000
_LONGEST_READ = 1 << 20


class Code(NamedTuple):
    folders: tuple[str, ...] = ()
    """Their source files count, at any depth."""
    files: tuple[str, ...] = ()
    pods: str = ""
    """The node's own folder, which may lie among them."""

    def walk(self) -> Iterator[tuple[str, list[str]]]:
        """Each folder with its source files, nearest first, so that a limit cuts off what matters least."""
        queue, seen, room = deque(self.folders), {self.pods}, _MOST_ENTRIES
        while queue and room > 0:
            if (real := os.path.realpath(folder := queue.popleft())) in seen:
                continue
            seen.add(real)
            sources, below, count = _list(folder, room)
            room -= count
            queue += below
            yield folder, sources

    def digests(self) -> dict[str, str]:
        """By path, of those that exist."""
        sources = itertools.islice((file for _, files in self.walk() for file in files), _MOST_FILES)
        return {file: digest for file in (*self.files, *sources) if (digest := _digest(file))}


def find_code(command: Sequence[str], env: Mapping[str, str], cwd: Path, mounts: Iterable[Path], *, pods: Path) -> Code:
    """From a container's own command and variables, with this machine's paths. Nothing in `pods` is the user's."""
    mounts = list(mounts)
    named = [cwd / name for name in _named_files(command, env)]
    files = [*(path for path in mounts if _is_input(path.name)), *named]
    folders = [
        *(Path(os.path.realpath(path)).parent for path in named if _is_source(path.name)),
        cwd,
        *(cwd / entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry),
        *mounts,
    ]

    def users(paths: Iterable[Path]) -> Iterator[str]:
        return iter(dict.fromkeys(str(path) for path in paths if not path.is_relative_to(pods)))

    return Code(tuple(filter(os.path.isdir, users(folders))), tuple(filter(os.path.isfile, users(files))), str(pods))


def drop_stale_bytecode(files: Iterable[str]) -> None:
    """Python tells an edit by size and whole seconds, so it would miss one that follows another closely."""
    for folder in {Path(file).parent for file in files if file.endswith(".py")}:
        with contextlib.suppress(OSError):
            for compiled in (folder / "__pycache__").glob("*.pyc"):
                source = folder / f"{compiled.name.partition('.')[0]}.py"
                if source.exists() and compiled.stat().st_mtime_ns <= source.stat().st_mtime_ns:
                    compiled.unlink()


def _named_files(command: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
    if command and "/" in command[0]:
        yield command[0]
    labelled = list(env.items())
    for before, word in itertools.pairwise(("", *command)):
        flag, _, value = word.partition("=")
        labelled.append((flag, value) if flag.startswith("-") else (before if before.startswith("-") else "", word))
    for label, value in labelled:
        if "\0" in value:
            continue
        if _is_source(value) or (_is_input(value) and not _OUTPUT_LABEL.search(label)):
            yield value
        # The argument of `sh -c`.
        yield from filter(_is_source, _SHELL_WORD.findall(value)) if label.endswith("c") else ()


def _is_source(name: str) -> bool:
    return name.lower().endswith(_SOURCE)


def _is_input(name: str) -> bool:
    return name.lower().endswith((*_SOURCE, *_SETTINGS, *_MODELS))


def _list(folder: str, most: int) -> tuple[list[str], list[str], int]:
    """Its source files, its folders that may hold more, and how many entries were looked at."""
    sources, below, count = [], [], 1
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, most):
            count += 1
            if entry.name.startswith(".") or entry.name in _INSTALLED:
                continue
            with contextlib.suppress(OSError):
                if not entry.is_dir():
                    sources += [entry.path] if _is_source(entry.name) else []
                elif not any(Path(entry, mark).exists() for mark in _ENVIRONMENT_MARKS):
                    below.append(entry.path)
    return sorted(sources), sorted(below), count


def _digest(path: str) -> str | None:
    """Of the contents, so that a save which changes nothing is no edit. A large file goes by its size and time."""
    with contextlib.suppress(OSError):
        found = Path(path).stat()
        if stat.S_ISREG(found.st_mode):
            is_large = found.st_size > _LONGEST_READ
            return (
                f"{found.st_size}@{found.st_mtime_ns}"
                if is_large
                else hashlib.sha256(Path(path).read_bytes()).hexdigest()
            )
    return None
