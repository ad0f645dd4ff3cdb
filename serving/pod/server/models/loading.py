"""From a folder to a model."""

import logging
import weakref
from dataclasses import replace
from pathlib import Path

from serving.pod.server.files.saved import SavedModel, open_model
from serving.pod.server.formats import LoadError, summary
from serving.pod.server.models.estimators import kind_of, library_of
from serving.pod.server.models.model import Model
from serving.pod.server.models.onnx import onnx_model
from serving.pod.server.models.tabular import booster_model, estimator_model

log = logging.getLogger(__name__)


def load_model(name: str, location: Path, *, preferred: str, threads: int) -> Model:
    """Blocks while it reads the file, and the first time imports its library. Raises LoadError."""
    try:
        saved = open_model(location, preferred=preferred, threads=threads)
    except LoadError as error:
        raise LoadError(f"Cannot load model {name}: {error}") from error
    try:
        model = replace(_model_of(saved, threads), note=saved.note)
    except Exception as error:
        saved.release()
        cause = f"{saved.path.name} cannot predict: {summary(error)}. {saved.note}"
        raise LoadError(f"Cannot load model {name}: {cause}".rstrip()) from error
    # Calls under way hold the model, and may still import from its modules.
    weakref.finalize(model, saved.release)
    if saved.note:
        log.warning("Model %s may give wrong answers. %s", name, saved.note)
    return model


def _model_of(saved: SavedModel, threads: int) -> Model:
    if library_of(saved.content) == "onnxruntime":
        return onnx_model(saved.content, saved.declared)
    build = booster_model if kind_of(saved.content) == "Booster" else estimator_model
    return build(saved.content, saved.declared, threads)
