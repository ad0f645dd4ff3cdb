"""Open the one model in a file or folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from serving.pod.server.files.choice import check_companions, choose
from serving.pod.server.files.encodings import EXPECTED, Encoding, encoding_by_content, encoding_of
from serving.pod.server.files.mistakes import mistake_in
from serving.pod.server.files.mlflow import MLMODEL, Declared, MlflowModel, UnreadableDescription, read_description
from serving.pod.server.files.modules import OwnModules, without_prefix
from serving.pod.server.files.native import read_lightgbm, read_onnx, read_xgboost
from serving.pod.server.files.pickles import read_pickle
from serving.pod.server.files.roles import SavedFile
from serving.pod.server.files.search import Search, listing, models_among
from serving.pod.server.files.skops import read_skops
from serving.pod.server.formats import IMPORTING, LoadError, summary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedModel:
    content: Any
    """What a pickle or skops file held, a Booster, an InferenceSession, or the XGBoost wrapper that MLflow saved."""
    path: Path
    note: str
    """Says that another version of the library saved it, or is empty."""
    declared: Declared | None
    release: Callable[[], None]
    """Forgets the model's own modules. For when the model is gone and no call is running."""


def open_model(location: Path, *, preferred: str, threads: int) -> SavedModel:
    """Blocks, and may run on several threads at once. Raises only LoadError."""
    try:
        file, described = find_model(location, preferred)
        modules = OwnModules(_module_roots(location, file.path, described))
        try:
            content, note = _read(file, described, modules, threads)
            if file.encoding is not Encoding.ONNX:
                _check_usable(file.path, content)
        except BaseException:
            modules.release()
            raise
    except LoadError:
        raise
    except OSError as error:
        raise LoadError(f"{error.filename or location} cannot be read: {error.strerror or error}.") from error
    except Exception as error:  # Even asking an object for an attribute runs its code.
        raise LoadError(f"{location} cannot be read: {without_prefix(summary(error))}.") from error
    return SavedModel(content, file.path, note, described.declared if described else None, modules.release)


def find_model(location: Path, preferred: str) -> tuple[SavedFile, MlflowModel | None]:
    if not location.exists():
        raise LoadError(f"{location} does not exist.")
    if location.name == MLMODEL and location.is_file():
        location = location.parent
    if not location.is_dir():
        encoding = (encoding_of(location) or encoding_by_content(location)) if location.is_file() else None
        if encoding is None:
            mistake = location.is_file() and mistake_in(location)
            raise LoadError(mistake or f"{location} is not a model. {EXPECTED}")
        return SavedFile(location, encoding), None

    search = Search(location)
    places = search.places(location)
    if not (models := models_among(places)):
        raise search.nothing_found()
    if len(models) > 1:
        found = listing([place.folder for place in models], location)
        raise LoadError(f"{location} holds several models, in {found}. Name the folder of one.")
    if models[0].is_mlflow:
        try:
            described = read_description(models[0].folder)
            file = SavedFile(described.path, described.encoding)
            check_companions(
                file, [each for place in places if place is not models[0] for each in place.files], location
            )
            return file, described
        except UnreadableDescription as error:
            if not models[0].files:
                raise
            log.warning("Going on without the model's signature: %s", error)
    return choose([file for place in places for file in place.files], location, preferred), None


def _module_roots(location: Path, path: Path, described: MlflowModel | None) -> list[Path]:
    """The model's folder and those above it up to the location, nearest first, each after its code/."""
    folders = [path.parent, *(folder for folder in path.parent.parents if folder.is_relative_to(location))]
    roots = [*(described.code if described else ()), *(root for f in folders for root in (f / "code", f))]
    return [root.absolute() for root in dict.fromkeys(roots) if root.is_dir()]


def _read(file: SavedFile, described: MlflowModel | None, modules: OwnModules, threads: int) -> tuple[Any, str]:
    if mistake := mistake_in(file.path):
        raise LoadError(mistake)
    match file.encoding:
        case Encoding.PICKLE:
            return read_pickle(file.path, modules)
        case Encoding.SKOPS:
            with IMPORTING:  # skops imports all of scikit-learn, and then as it reads.
                return read_skops(file.path, modules, described.trusted_types if described else ())
        case Encoding.XGBOOST:
            return read_xgboost(file.path, threads, described.saved_class if described else "")
        case Encoding.LIGHTGBM:
            return read_lightgbm(file.path), ""
        case Encoding.ONNX:
            return read_onnx(file.path, threads), ""


def _check_usable(path: Path, content: Any) -> None:
    if hasattr(content, "predict"):
        return
    # A table has a `transform` too.
    if hasattr(content, "transform") and type(content).__module__.partition(".")[0] != "pandas":
        return
    cause = f"{path.name} is not a model: it holds a {type(content).__name__}, which has no predict method."
    members = dict(enumerate(content)) if isinstance(content, list | tuple) else content
    parts = [
        (key, part)
        for key, part in (members.items() if isinstance(members, dict) else ())
        if hasattr(part, "predict") or hasattr(part, "fit_transform")
    ]
    if not any(hasattr(part, "predict") for _, part in parts):
        raise LoadError(f"{cause} Save the fitted model itself.")
    held = ", ".join(f"a {type(part).__name__} at [{key!r}]" for key, part in parts[:8])
    if all(hasattr(part, "predict") or type(part).__name__ == "LabelEncoder" for _, part in parts):
        raise LoadError(f"{cause} Inside is {held}: save the model by itself.")
    raise LoadError(
        f"{cause} Inside are {held}. The model probably needs that preprocessing: save them in one scikit-learn "
        "Pipeline."
    )
