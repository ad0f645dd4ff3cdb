"""The files that XGBoost, LightGBM and ONNX define for themselves."""

import json
import re
from pathlib import Path
from typing import Any

from serving.pod.server.files.mistakes import cut_off
from serving.pod.server.files.versions import XGBOOST_VERSION, version_in, version_note
from serving.pod.server.formats import LIGHTGBM, ONNX, XGBOOST, Format, LoadError, import_library, summary
from serving.text import decode_text

_XGBOOST_WRAPPERS = ("XGBClassifier", "XGBRegressor", "XGBRanker", "XGBRFClassifier", "XGBRFRegressor")
_TREE_SIZES = re.compile(r"^tree_sizes=(.*)\n", re.MULTILINE)
_END_OF_TREES = "\nend of trees"


def read_xgboost(path: Path, threads: int, saved_class: str = "") -> tuple[Any, str]:
    """The Booster, or the scikit-learn wrapper that `saved_class` names, and the note on versions."""
    import_library(XGBOOST)
    import xgboost

    data, note = path.read_bytes(), ""
    if decode_text(data[:256], "replace").lstrip().removeprefix("{").lstrip().startswith('"'):
        data = _as_xgboost_writes_json(path, data)
        note = version_note(XGBOOST, version_in(data[:256] + data[-256:], XGBOOST_VERSION))
    elif data.startswith(b"{") and not (data.endswith(b"}") and b"version[" in data[:128] + data[-64:]):
        # XGBoost trusts the lengths in UBJSON, and would read past the end.
        raise LoadError(cut_off(path))
    try:
        # From memory XGBoost tells the encoding from the content. From a path it trusts the suffix.
        if (wrapper := saved_class.rpartition(".")[2]) in _XGBOOST_WRAPPERS and xgboost.compat.SKLEARN_INSTALLED:
            model = getattr(xgboost, wrapper)(n_jobs=threads)
            model.load_model(bytearray(data))
            model.get_booster().set_param("nthread", threads)
            return model, note
        return xgboost.Booster(params={"nthread": threads}, model_file=bytearray(data)), note
    except Exception as error:
        raise _unreadable(XGBOOST, path, error, note or 'Save it again with save_model("model.ubj").') from error


def _as_xgboost_writes_json(path: Path, data: bytes) -> bytes:
    text = decode_text(data, "replace").strip()
    # Each object of a model nests in the next, so a file that ends early has more braces that open than that close.
    if not text.endswith("}") or text.count("{") != text.count("}") or "\\u" in text:
        try:
            # XGBoost leaves \u escapes as they stand, which would rename a column.
            text = json.dumps(json.loads(text), ensure_ascii=False)
        except ValueError as error:
            raise LoadError(cut_off(path)) from error
    return text.encode()


def read_lightgbm(path: Path) -> Any:
    import_library(LIGHTGBM)
    import lightgbm

    lines = decode_text(path.read_bytes(), "replace").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    text = _whole_lightgbm_model(path, "\n".join(line.rstrip(" \t") for line in lines).strip())
    try:
        return lightgbm.Booster(model_str=text + "\n")
    except json.JSONDecodeError as error:
        raise LoadError(cut_off(path)) from error
    except Exception as error:
        raise _unreadable(LIGHTGBM, path, error, 'Save it again with save_model("model.txt").') from error


def _whole_lightgbm_model(path: Path, text: str) -> str:
    """LightGBM aborts the process on a damaged tree, and loads a file without its categories in silence."""
    if not text.startswith("tree"):
        raise LoadError(f'{path.name} is not a LightGBM model. Save it with save_model("model.txt").')
    trees, ends, rest = text.partition(_END_OF_TREES)
    if not ends and "\nfeature importances:" not in text:
        raise LoadError(cut_off(path))
    last_line = rest.rpartition("\n")[2]
    if ends and last_line != "end of parameters" and not last_line.startswith("pandas_categorical:"):
        if re.search(r"^num_cat=[1-9]", trees, re.MULTILINE) or "\npandas_categorical:[[" in rest:
            raise LoadError(cut_off(path))
        text = trees + ends
    if sizes := _TREE_SIZES.search(trees):
        if len(sizes[1].split()) != trees.count("\nTree="):
            raise LoadError(f"{path.name} lacks some of the trees that it lists. Save or upload it again.")
        # With these offsets LightGBM parses on threads, where an error cannot be caught. Any edit makes them wrong.
        text = text[: sizes.start()] + text[sizes.end() :]
    return text


def read_onnx(path: Path, threads: int) -> Any:
    import_library(ONNX)
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    try:
        # By path, so that external data is looked for beside the file.
        return onnxruntime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
    except Exception as error:
        fix = ""
        if "Protobuf parsing failed" in str(error):
            fix = "The file is cut off, or is not ONNX. Save or upload it again."
        elif re.search("external|file_size|No such file", str(error), re.IGNORECASE):
            fix = "Its weights are in a file of their own, which must be whole and lie beside it."
        raise _unreadable(ONNX, path, error, fix) from error


def _unreadable(format_: Format, path: Path, error: Exception, fix: str) -> LoadError:
    reader = f"{format_.library} {import_library(format_)}"
    return LoadError(f"{reader} cannot read {path.name}: {summary(error)}. {fix}".rstrip())
