"""The libraries whose models the server reads. The local cluster imports this, so it stays light."""

import importlib
import threading
from dataclasses import dataclass

IMPORTING = threading.RLock()
"""Held by a load while it imports. scikit-learn's packages import each other, and two threads in them can both fail."""


class LoadError(Exception):
    """A model cannot be served. The message says why, and what to do."""


@dataclass(frozen=True)
class Format:
    name: str
    """As in `modelFormat.name`, `--framework`, MLflow's flavors and Salver's extras."""
    library: str
    module: str


SKLEARN = Format("sklearn", "scikit-learn", "sklearn")
XGBOOST = Format("xgboost", "XGBoost", "xgboost")
LIGHTGBM = Format("lightgbm", "LightGBM", "lightgbm")
ONNX = Format("onnx", "ONNX Runtime", "onnxruntime")
FORMATS = {format_.name: format_ for format_ in (SKLEARN, XGBOOST, LIGHTGBM, ONNX)}


def import_library(format_: Format) -> str:
    """Import the library that reads a format, and return its version."""
    try:
        with IMPORTING:
            return str(importlib.import_module(format_.module).__version__)
    except (ImportError, OSError) as error:
        raise LoadError(f"{format_.library} cannot be imported ({error}). Install salver[{format_.name}].") from error


def summary(error: BaseException) -> str:
    """The error on one line, without the native stack trace that XGBoost appends."""
    text = " ".join(str(error).partition("Stack trace:")[0].split()).rstrip(".")
    if isinstance(error, LoadError) or (type(error) is ValueError and text):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
