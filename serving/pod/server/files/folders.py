"""Whether the server's folder is one model or many, and under which names.

Every runtime passes `--model_name`, whether a storageUri fills the folder or an agent does, so the folder must tell.
"""

from dataclasses import dataclass
from pathlib import Path

from serving.pod.server.files.search import Place, Search, latest_version, listing, models_among, place_at, visible
from serving.pod.server.formats import LoadError

_DEFAULT_NAME = "model"
# What serving/trained_model/puller/store.py leaves in the folder. KServe's agent writes the last of them too.
_AGENT_MARKS = (".salver-ready", ".salver-work-*", "*/SUCCESS.*")


@dataclass(frozen=True)
class Contents:
    required: dict[str, Path]
    """Loaded before the ports open. The server exits if one fails."""
    optional: dict[str, Path]
    """Tried once the ports are open. A failure is only listed in the index."""


def models_in(folder: Path, own_name: str | None, *, in_pod: bool) -> Contents:
    try:
        return _contents(folder, own_name, in_pod)
    except OSError as error:
        raise LoadError(f"Cannot read {error.filename or folder}: {error.strerror}.") from error


def _contents(folder: Path, own_name: str | None, in_pod: bool) -> Contents:
    alone = Contents({own_name or _DEFAULT_NAME: folder}, {})
    if not folder.is_dir():
        return alone
    entries = visible(folder)
    subfolders = {path.name: path for path in entries if path.is_dir()}
    many, here = Contents({}, subfolders), place_at(folder, entries)
    if here and (not subfolders or here.has_model):
        return alone
    if not entries or any(any(folder.glob(mark)) for mark in _AGENT_MARKS):
        return many
    if own_name in subfolders:
        return Contents({own_name: subfolders.pop(own_name)}, subfolders)
    # Stray files alone count too: opening them says what was found.
    if here or all(name.isdecimal() for name in subfolders):
        return alone
    if own_name is None:
        return many
    try:
        return _one_below(folder, own_name, entries)
    except LoadError as error:
        if in_pod:
            raise LoadError(f"Cannot load model {own_name}: {error}") from error
        return many


def _one_below(folder: Path, own_name: str, entries: list[Path]) -> Contents:
    search = Search(folder)
    subfolders = [path for path in entries if path.is_dir()]
    if version := latest_version(subfolders):
        # A search stops at a version, but a named model beside it leaves open which one is meant.
        named = [path for path in subfolders if not path.name.isdecimal()]
        places = [place for path in (version, *named) for place in search.places(path, 1)]
    else:
        places = search.places(folder)
    if not (models := models_among(places)):
        raise search.nothing_found()
    if len(models) > 1:
        raise LoadError(
            f"{folder} holds several models, in {listing([place.folder for place in models], folder)}, and none of "
            f"its folders is called {own_name}. Point storageUri at the folder of one, or serve each as a TrainedModel."
        )
    # With nothing beside it, the subfolder can still be reloaded when other models have joined it.
    location = entries[0] if len(entries) == 1 else folder
    return Contents({own_name: location}, dict.fromkeys(_folder_alias(folder, models[0], entries), location))


def _folder_alias(folder: Path, model: Place, entries: list[Path]) -> list[str]:
    """In a folder of folders, a model answers to the name of the one that holds it or its versions."""
    name, *rest = model.folder.relative_to(folder).parts
    return [name] if all(path.is_dir() for path in entries) and all(part.isdecimal() for part in rest) else []
