"""Paths on the user's disk, which a file gives relative to itself and a pod needs in full."""

import contextlib
import copy
import hashlib
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from salver.errors import UserError
from salver.files.documents import Document
from salver.local.fields import mappings_in
from salver.local.home import Settings
from salver.local.model_copies import VERSION_ANNOTATION
from salver.local.model_files import model_url
from salver.local.node.environments import PYTHON_ANNOTATION
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.objects import AnyObject, Manifest
from serving.trained_model.api import TRAINED_MODEL

_COMPONENT = re.compile(r"spec\.(?:predictor|transformer|explainer|canary\[\d+\]\.predictor)")
_MOST_FILES = 10_000
_RELATIVE = re.compile(r"(?:file://)?((?:\.\.?|~)(?:/.*)?)", re.DOTALL)


def localize(document: Document, settings: Settings, python: Path | None) -> Document:
    """With the object to apply. Raises UserError for a relative path that leads nowhere."""
    obj = copy.deepcopy(document.object)
    if TRAINED_MODEL.describes(obj):
        for place, fields, name in _uris(obj):
            if path := _on_disk(document, place, fields[name], absolute_too=True):
                fields[name] = model_url(path, fingerprint([path]), settings)
    elif INFERENCE_SERVICE.describes(obj):
        _localize_service(document, obj, python)
    for place, fields in mappings_in(obj):
        if path := _on_disk(document, f"{place}.workingDir", fields.get("workingDir")):
            fields["workingDir"] = str(path)
        if place.endswith(".hostPath") and (path := _on_disk(document, f"{place}.path", fields.get("path"))):
            fields["path"] = str(path)
    return replace(document, object=obj)


def model_paths(document: Document) -> list[Path]:
    """Of the models on this machine that it names."""
    paths = []
    for place, fields, name in _uris(document.object):
        with contextlib.suppress(UserError):
            paths.append(_on_disk(document, place, fields[name], absolute_too=True))
    return list(filter(None, paths))


def model_versions(obj: AnyObject) -> dict[str, list[Path]]:
    """The paths behind each version that `localize` has noted in a service."""
    return {
        annotations[VERSION_ANNOTATION]: paths
        for component, paths in (_components(obj) if INFERENCE_SERVICE.describes(obj) else ())
        if paths and isinstance(annotations := component.get("annotations"), dict) and VERSION_ANNOTATION in annotations
    }


def _localize_service(document: Document, service: Manifest, python: Path | None) -> None:
    for place, fields, name in _uris(service):
        if path := _on_disk(document, place, fields[name]):
            fields[name] = f"file://{path}"

    for component, paths in _components(service):
        # A component's annotations reach its pod template, so a model that was saved again rolls over.
        # A manifest that `kubectl get` printed has the version of that day, which must give way.
        version = {VERSION_ANNOTATION: fingerprint(paths)} if paths else {}
        chosen = {PYTHON_ANNOTATION: str(python)} if python else {}
        if (version or chosen) and isinstance(annotations := component.get("annotations") or {}, dict):
            component["annotations"] = chosen | annotations | version


def _components(service: AnyObject) -> list[tuple[Manifest, list[Path]]]:
    """Each with the paths of its `file:///` models."""
    models: dict[str, list[Path]] = {}
    for place, fields, name in _uris(service):
        if fields[name].startswith("file:///") and (owner := _COMPONENT.match(place)):
            models.setdefault(owner[0], []).append(Path(fields[name].removeprefix("file://")))
    return [(each, models.get(place, [])) for place, each in mappings_in(service) if _COMPONENT.fullmatch(place)]


def _uris(obj: AnyObject) -> Iterator[tuple[str, Manifest, str]]:
    """The path of each field that holds a model's URI, its mapping and its name."""
    for place, fields in mappings_in(obj):
        if fields.get("name") == "STORAGE_URI":
            name = "value"
        else:
            name = "uri" if re.search(r"\.storageUris\[\d+\]$", place) else "storageUri"
        if isinstance(fields.get(name), str):
            yield f"{place}.{name}", fields, name


def _on_disk(document: Document, place: str, value: object, *, absolute_too: bool = False) -> Path | None:
    if not isinstance(value, str):
        return None
    if relative := _RELATIVE.fullmatch(value):
        path = document.folder / os.path.expanduser(relative[1])  # noqa: PTH111 - Path's raises without a home
    elif absolute_too and value.removeprefix("file://").startswith("/"):
        path = Path(value.removeprefix("file://"))
    else:
        return None
    if not os.path.exists(path):  # noqa: PTH110 - Path's raises for a name that is too long
        raise UserError(f"{document.position(place)}: {place}: there is no file or folder {os.path.normpath(path)}")
    # A linked file keeps its own name, since a model's format goes by its suffix.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def fingerprint(paths: Iterable[Path]) -> str:
    """Of the names, sizes and times of the files, which is quick for a model of any size."""
    digest = hashlib.sha256()
    for path in paths:
        for file in sorted([path, *itertools.islice(_files_below(path), _MOST_FILES)]):
            with contextlib.suppress(OSError):  # It may be being saved.
                if stat.S_ISREG((found := file.stat()).st_mode):
                    digest.update(repr((file, found.st_size, found.st_mtime_ns)).encode())
    return digest.hexdigest()[:12]


def _files_below(path: Path) -> Iterator[Path]:
    """Not those that running a model's code, or git, leaves beside it."""
    for folder, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name != "__pycache__" and not name.startswith("."))
        yield from (Path(folder, name) for name in names if not name.endswith(".log"))
