"""One loaded model, as the SDK sees it."""

import asyncio
import importlib
import json
from pathlib import Path
from typing import Any

from kserve import Model
from kserve.errors import InferenceError, InvalidInput
from kserve.logging import logger

from serving.pod.server.files.pickles import saved_version
from serving.pod.server.files.saved import find_model
from serving.pod.server.formats import LIGHTGBM, ONNX, SKLEARN, XGBOOST, Format, LoadError
from serving.pod.server.onnx import load_onnx
from serving.pod.server.predictor import Payload, Predictor
from serving.pod.server.tabular import load_lightgbm, load_sklearn, load_xgboost

_LOADERS = {SKLEARN: load_sklearn, XGBOOST: load_xgboost, LIGHTGBM: load_lightgbm, ONNX: load_onnx}


class ServedModel(Model):  # type: ignore[misc]
    def __init__(self, name: str, predictor: Predictor, version_note: str) -> None:
        super().__init__(name)
        self.ready = True
        self._predictor = predictor
        self._version_note = version_note

    async def predict(self, payload: Payload, headers: dict[str, str] | None = None) -> Any:
        # Off the event loop, so that a slow model holds up neither the probes nor the other models.
        return await asyncio.to_thread(self._answer, payload)

    def get_input_types(self) -> list[dict[str, Any]]:
        return list(self._predictor.inputs)

    def get_output_types(self) -> list[dict[str, Any]]:
        return list(self._predictor.outputs)

    def _answer(self, payload: Payload) -> Any:
        try:
            # The SDK leaves the body undecoded unless it is labelled as JSON, and `curl -d` labels it as a form.
            return self._predictor.answer(json.loads(payload) if isinstance(payload, bytes) else payload, self.name)
        except (ValueError, TypeError, LookupError) as error:
            raise InvalidInput(f"Model {self.name} cannot use this input: {self._explain(error)}") from error
        except Exception as error:
            raise InferenceError(f"Model {self.name} failed: {self._explain(error)}") from error

    def _explain(self, error: Exception) -> str:
        return f"{_summary(error)}. {self._version_note}".rstrip()


def load_model(name: str, location: Path, *, preferred: str, threads: int) -> ServedModel:
    """Blocks while it reads the file, and the first time imports its library."""
    try:
        file, _ = find_model(location, preferred)
        installed = import_library(file.encoding.format)
    except (LoadError, OSError) as error:
        raise LoadError(f"Cannot load model {name}: {error}") from error

    library, saved = file.encoding.format.library, saved_version(file.path)
    note = ""
    if saved and not installed.startswith(saved):
        note = (
            f"It was saved by {library} {saved}, and this server has {installed}: "
            f"save it again with {installed}, or serve it with {saved}."
        )
    try:
        predictor = _LOADERS[file.encoding.format](file.path, threads)
    except Exception as error:  # Unpickling runs the model's own code, which can raise anything.
        cause = f"{library} {installed} cannot read {file.path.name}: {_summary(error)}. {note}"
        raise LoadError(f"Cannot load model {name}: {cause}".rstrip()) from error
    if note:
        logger.warning("Model %s may give wrong answers. %s", name, note)
    return ServedModel(name, predictor, note)


def import_library(format_: Format) -> str:
    """Import the library that reads a format, and return its version."""
    try:
        return str(importlib.import_module(format_.module).__version__)
    except (ImportError, OSError) as error:
        raise LoadError(f"{format_.library} cannot be imported ({error}). Install salver[{format_.name}].") from error


def _summary(error: Exception) -> str:
    """The error on one line, without the native stack trace that XGBoost appends."""
    text = " ".join(str(error).partition("Stack trace:")[0].split()).rstrip(".")
    if isinstance(error, LoadError) or (type(error) is ValueError and text):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
