"""MLflow's description of a model, the file MLmodel. MLflow itself is never imported."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from serving.pod.server.files.encodings import Encoding, encoding_of
from serving.pod.server.files.mistakes import mistake_in
from serving.pod.server.formats import FORMATS, LoadError, summary
from serving.text import decode_text

MLMODEL = "MLmodel"
_PYFUNC = "python_function"
_TYPES = ("boolean", "integer", "long", "float", "double", "string", "binary", "datetime")
_ENCODINGS = {
    "sklearn": Encoding.PICKLE,
    "xgboost": Encoding.XGBOOST,
    "lightgbm": Encoding.LIGHTGBM,
    "onnx": Encoding.ONNX,
}


class UnreadableDescription(LoadError):
    """The MLmodel file is not what MLflow writes."""


@dataclass(frozen=True)
class DeclaredColumn:
    name: str | None
    type: str
    """MLflow's word for a scalar type, or "other"."""


@dataclass(frozen=True)
class Declared:
    columns: tuple[DeclaredColumn, ...]
    """Empty unless the signature is one of columns."""
    tensor_dtype: str | None
    """numpy's name, if the signature is one tensor."""
    method: str | None
    """What MLflow's pyfunc would call."""


@dataclass(frozen=True)
class MlflowModel:
    path: Path
    encoding: Encoding
    declared: Declared
    code: tuple[Path, ...]
    saved_class: str
    trusted_types: tuple[str, ...]


def read_description(folder: Path) -> MlflowModel:
    from serving.yaml.position import FileError
    from serving.yaml.tree import parse_values

    path = folder / MLMODEL
    try:
        (description,) = parse_values(MLMODEL, decode_text(path.read_bytes()))
        return _model(folder, description)
    except (FileError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{path} is not as MLflow writes it ({summary(error)}). Save or upload the model again."
        raise UnreadableDescription(mistake_in(path) or cause) from error


def _model(folder: Path, description: dict[str, Any]) -> MlflowModel:
    flavors = description["flavors"]
    pyfunc = flavors.get(_PYFUNC) or {}
    name = next((name for name in FORMATS if name in flavors), None)
    if name is None:
        found = ", ".join(sorted(flavors.keys() - {_PYFUNC})) or f"{_PYFUNC} (pyfunc)"
        raise LoadError(
            f"{folder} is an MLflow model of the flavor {found}, and this server reads only {', '.join(FORMATS)}. "
            "Serve it with MLServer, as `runtime: kserve-mlserver`."
        )
    flavor = flavors[name]
    path = _inside(folder, flavor["pickled_model" if name == "sklearn" else "data"])
    if not path.is_file():
        raise LoadError(f"{MLMODEL} names {path.name}, which is not in {folder}. Upload the whole folder.")
    saved_class = str(flavor.get("model_class") or "")
    is_wrapper = bool(saved_class) and not saved_class.endswith(".Booster")
    return MlflowModel(
        path=path,
        encoding=encoding_of(path) or _ENCODINGS[name],
        declared=_declared(description, pyfunc.get("predict_fn") or ("predict" if is_wrapper else None)),
        code=tuple(_inside(folder, code) for code in [flavor.get("code") or pyfunc.get("code")] if code),
        saved_class=saved_class,
        trusted_types=tuple(map(str, flavor.get("skops_trusted_types") or ())),
    )


def _inside(folder: Path, written: str) -> Path:
    """Judged by the text, since the files of a mounted volume are links that lead elsewhere."""
    relative = PurePosixPath(written.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise LoadError(f"{MLMODEL} names {written}, which is outside {folder}. Save the model again with MLflow.")
    return folder / relative


def _declared(description: dict[str, Any], method: str | None) -> Declared:
    inputs = json.loads((description.get("signature") or {}).get("inputs") or "[]")
    if any(spec["type"] == "tensor" for spec in inputs):
        return Declared((), str(inputs[0]["tensor-spec"]["dtype"]) if len(inputs) == 1 else None, method)
    columns = tuple(
        DeclaredColumn(
            name=None if spec.get("name") is None else str(spec["name"]),
            type=spec["type"] if spec["type"] in _TYPES else "other",
        )
        for spec in inputs
    )
    return Declared(columns, None, method)
