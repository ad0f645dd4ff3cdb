"""Paths on the user's disk, which a file gives relative to itself and a pod needs in full."""

import copy
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from salver.errors import UserError
from salver.files.documents import Document
from salver.local.fields import mappings_in
from salver.local.home import Settings
from salver.local.model_files import model_url
from salver.local.node.environments import PYTHON_ANNOTATION
from serving.api.inference_service import INFERENCE_SERVICE
from serving.kube.objects import Manifest
from serving.trained_model.api import TRAINED_MODEL

_FILES_ANNOTATION = "local.salver.dev/files"
_COMPONENTS = ("predictor", "transformer", "explainer")
_MOST_FILES = 10_000
_RELATIVE = re.compile(r"(?:file://)?((?:\.\.?|~)(?:/.*)?)", re.DOTALL)


def localize(document: Document, settings: Settings, python: Path | None) -> Document:
    """With the object to apply. Raises UserError for a relative path that leads nowhere."""
    obj = copy.deepcopy(document.object)
    if TRAINED_MODEL.describes(obj):
        for place, fields, name in _uris(obj):
            if path := _on_disk(document, place, fields[name], absolute_too=True):
                fields[name] = model_url(path, _fingerprint([path]), settings)
    elif INFERENCE_SERVICE.describes(obj):
        _localize_service(document, obj, python)
    for place, fields in mappings_in(obj):
        if path := _on_disk(document, f"{place}.workingDir", fields.get("workingDir")):
            fields["workingDir"] = str(path)
    return replace(document, object=obj)


def _localize_service(document: Document, service: Manifest, python: Path | None) -> None:
    models: dict[str, list[Path]] = {}
    for place, fields, name in _uris(service):
        if path := _on_disk(document, place, fields[name]):
            fields[name] = f"file://{path}"
        if fields[name].startswith("file:///"):
            models.setdefault(place.split(".")[1], []).append(Path(fields[name].removeprefix("file://")))

    for place, component in mappings_in(service):
        if (name := place.removeprefix("spec.")) not in _COMPONENTS:
            continue
        # A component's annotations reach its pod template, so a model that was saved again rolls over.
        added = {_FILES_ANNOTATION: _fingerprint(models[name])} if name in models else {}
        added |= {PYTHON_ANNOTATION: str(python)} if python else {}
        if added and isinstance(annotations := component.get("annotations") or {}, dict):
            component["annotations"] = added | annotations


def _uris(obj: Manifest) -> Iterator[tuple[str, Manifest, str]]:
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
    return path.resolve()


def _fingerprint(paths: Iterable[Path]) -> str:
    """Of the names, sizes and times of the files, which is quick for a model of any size."""
    digest = hashlib.sha256()
    for path in paths:
        below = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in sorted([path, *itertools.islice(below, _MOST_FILES)]):
            if os.path.isfile(file):  # noqa: PTH113 - Path's raises in a folder that may not be read
                digest.update(repr((file, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return digest.hexdigest()[:12]
