"""Recognising a model on this machine by the model server's own rules, which run nothing that a file holds."""

import os
from pathlib import Path

from salver.errors import UserError
from salver.from_model.listing import language_model_in
from salver.from_model.names import name_for
from salver.from_model.neighbours import needs_its_folder
from salver.from_model.service import GGUF, MLFLOW, FoundModel
from serving.pod.server.files.encodings import EXPECTED, encoding_by_content, encoding_of, start_of
from serving.pod.server.files.mistakes import mistake_in
from serving.pod.server.files.mlflow import MLMODEL
from serving.pod.server.files.saved import find_model
from serving.pod.server.formats import FORMATS, LoadError

_MOUNT = "/mnt/models"
_ALSO_EXPECTED = "So is a .gguf file or a Hugging Face folder. If this is one by another name, add --format."
_PARTS_OF_A_FOLDER = ("config.json", "pytorch_model.bin")


class NoModel(UserError):
    """The path leads to something, and that cannot be served."""


def looks_like_model(file: Path) -> bool:
    """Whether it is meant as one, though it may be damaged."""
    return (
        file.name == MLMODEL or file.suffix.lower() == ".gguf" or bool(encoding_of(file) or encoding_by_content(file))
    )


def model_at(path: Path, format_: str | None) -> FoundModel:
    """Its URI is relative to the current folder, unless `path` is absolute and leads outside that."""
    try:
        if path.name == MLMODEL and path.is_file():
            path = path.parent
        found, args = _in_folder(path, format_) if path.is_dir() else _in_file(path, format_)
    except LoadError as error:
        raise NoModel(str(error).replace(EXPECTED, f"{EXPECTED} {_ALSO_EXPECTED}")) from error
    except OSError as error:
        raise UserError(f"{error.filename or path}: {(error.strerror or str(error)).lower()}") from error
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its own name
    if any("\ud800" <= each <= "\udfff" for each in os.path.realpath(absolute.parent) + absolute.name):
        raise UserError(f"{os.fsencode(absolute)!r} is not UTF-8, so no manifest can name it. Rename it.")
    name = name_for(absolute.parts, is_file=path.is_file())
    if path.is_file() and needs_its_folder(path):
        return FoundModel(name, format_ or found, _relative_uri(path.parent), _choosing(path))
    return FoundModel(name, format_ or found, _relative_uri(path), args)


def _choosing(file: Path) -> tuple[str, ...]:
    """The arguments with which the server takes this file, whatever its suffix and its neighbours."""
    return (f"--model_dir={_MOUNT}/{file.name}",)


def _in_file(file: Path, format_: str | None) -> tuple[str, tuple[str, ...]]:
    if start_of(file).startswith(b"GGUF"):
        return GGUF, ()
    by_suffix = encoding_of(file)
    # An archive is unpacked on its way to the server.
    if (mistake := mistake_in(file)) and (by_suffix or not format_ or not file.stat().st_size):
        raise LoadError(mistake.replace("serve what it holds", "serve what it holds, or add --format"))
    if by_suffix:
        return by_suffix.format.name, ()
    if by_content := encoding_by_content(file):
        return by_content.format.name, _choosing(file)
    if format_:
        return format_, ()
    if _is_part_of_folder(file):
        raise LoadError(f"{file} is only part of a Hugging Face model. Name its folder.")
    if file.suffix.lower() == ".gguf":
        raise LoadError(f"{file} does not begin as a GGUF file does. Download it again.")
    raise LoadError(f"{file} is not a model. {EXPECTED}")


def _in_folder(folder: Path, format_: str | None) -> tuple[str, tuple[str, ...]]:
    language_model = language_model_in(_names_in(folder))
    if language_model and format_ in (None, language_model[0]):
        return language_model
    if format_ and format_ not in FORMATS:
        return format_, ()
    try:
        file, described = find_model(folder, "")
    except LoadError as error:
        if not format_:
            raise LoadError(str(error).replace("--framework or modelFormat", "--format")) from error
        find_model(folder, format_)
        return format_, (f"--framework={format_}",)
    return MLFLOW if described else file.encoding.format.name, ()


def _names_in(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir()]


def _is_part_of_folder(file: Path) -> bool:
    is_named_so = file.name in _PARTS_OF_A_FOLDER or file.suffix.lower() == ".safetensors"
    return is_named_so and language_model_in(_names_in(file.parent)) is not None


def _relative_uri(path: Path) -> str:
    # `..` after a link to a folder leads elsewhere than the text says.
    real = path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name
    relative = os.path.relpath(real)
    if Path(relative).parts[:1] != ("..",):
        return "./" if relative == "." else f"./{relative}"
    return f"file://{real}" if path.is_absolute() else relative
