"""Where the models are in a tree of folders."""

from dataclasses import dataclass
from pathlib import Path

from serving.pod.server.files.encodings import EXPECTED, encoding_of
from serving.pod.server.files.mistakes import mistake_in
from serving.pod.server.files.mlflow import MLMODEL
from serving.pod.server.files.roles import Role, SavedFile
from serving.pod.server.formats import LoadError
from serving.wording import some_of

MAX_DEPTH = 8
MAX_ENTRIES = 10_000
_STRAY = ("lost+found", "__MACOSX", "__pycache__")


@dataclass(frozen=True)
class Place:
    """A folder with MLflow's description of a model, or with saved files."""

    folder: Path
    files: tuple[SavedFile, ...]
    is_mlflow: bool = False

    @property
    def has_model(self) -> bool:
        return self.is_mlflow or any(file.role is Role.MODEL for file in self.files)


def visible(folder: Path) -> list[Path]:
    """A folder's entries, less those that downloads, volumes, archivers and editors keep for themselves."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in _STRAY)


def place_at(folder: Path, entries: list[Path]) -> Place | None:
    files = [path for path in entries if path.is_file()]
    saved = tuple(SavedFile(path, encoding) for path in files if (encoding := encoding_of(path)))
    is_mlflow = folder / MLMODEL in files
    return Place(folder, saved, is_mlflow) if saved or is_mlflow else None


def latest_version(folders: list[Path]) -> Path | None:
    return max((path for path in folders if path.name.isdecimal()), key=lambda path: int(path.name), default=None)


def models_among(places: list[Place]) -> list[Place]:
    """A scaler or a table counts as a model only where there is nothing else."""
    return places if len(places) < 2 else [place for place in places if place.has_model] or places


class Search:
    """One walk, which visits no folder twice and goes no further down where it has found a model."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: set[Path] = set()
        self._entries = 0
        self._other_files: list[Path] = []
        self._is_too_deep = False
        self._empty_version: Path | None = None

    def places(self, folder: Path, depth: int = 0) -> list[Place]:
        if (real := folder.resolve()) in self._seen:
            return []
        self._seen.add(real)
        entries = visible(folder)
        here, folders = place_at(folder, entries), [path for path in entries if path.is_dir()]
        if here and (not folders or here.has_model):
            return [here]
        self._other_files += [path for path in entries if path.is_file()]
        self._entries += len(entries)
        if self._entries > MAX_ENTRIES:
            if here:
                return [here]
            raise LoadError(
                f"{self._root} has over {MAX_ENTRIES:,} files and folders to search. Name the model's own folder."
            )
        if depth == MAX_DEPTH:
            self._is_too_deep |= bool(folders)
            folders = []
        return ([here] if here else []) + self._below(folders, depth + 1)

    def _below(self, folders: list[Path], depth: int) -> list[Place]:
        found: list[Place] = []
        if version := latest_version(folders):
            found = self.places(version, depth)
            if any(place.has_model for place in found):
                return found
            self._empty_version = version
        for folder in folders:
            if not folder.name.isdecimal():
                try:
                    found += self.places(folder, depth)
                except PermissionError:
                    self._other_files.append(folder)
        return found

    def nothing_found(self) -> LoadError:
        if not self._other_files:
            holds = "holds only folders" if visible(self._root) else "is empty"
        else:
            holds = f"holds only {listing(self._other_files, self._root)}"
        causes = [mistake for path in self._other_files[:100] if (mistake := _mistake_in_stray(path))][:2]
        if self._empty_version:
            causes.append(f"Only the highest version counts, and {self._empty_version} has no model.")
        if self._is_too_deep:
            causes.append(f"Folders more than {MAX_DEPTH} deep were not searched.")
        return LoadError(" ".join([f"{self._root} {holds}.", *causes, EXPECTED]))


def listing(paths: list[Path], root: Path) -> str:
    return some_of([path.relative_to(root) for path in paths], 8)


def _mistake_in_stray(path: Path) -> str | None:
    """An empty file or a web page is worth a remark only under a name that a model could have."""
    try:
        could_be_model = path.suffix.lower() in (".json", ".txt") or path.stat().st_size > 0
        return mistake_in(path) if could_be_model and path.suffix.lower() not in (".html", ".xml") else None
    except OSError:
        return None
