"""Recognising a model by its URI alone. Only its pod has the credentials to look at it."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote

from salver.errors import UserError
from salver.from_model.names import name_for
from salver.from_model.service import GGUF, HUGGING_FACE, MODEL_FORMATS, FoundModel
from serving.pod.server.formats import LIGHTGBM, ONNX, SKLEARN, XGBOOST
from serving.redaction import redact

_SCHEMES = ("s3", "gs", "hf", "hdfs", "webhdfs", "pvc", "http", "https")
_WEB = ("http", "https")
_ARCHIVES = (".gz", ".tgz", ".tar", ".zip", ".git")
# The server goes by a file's content, so it also serves a .bst file that is LightGBM's.
_BY_SUFFIX = {
    **dict.fromkeys((".joblib", ".pkl", ".pickle", ".skops"), SKLEARN.name),
    **dict.fromkeys((".ubj", ".json", ".bst", ".xgb"), XGBOOST.name),
    **dict.fromkeys((".txt", ".lgb"), LIGHTGBM.name),
    ".onnx": ONNX.name,
    ".gguf": GGUF,
}
# A password may hold a raw `/` or `?`. After a plain host, an `@` belongs to the path or the query.
_CREDENTIALS = re.compile(r"^(?![^/?#:@]+(?::\d+)?/).*@", re.DOTALL)
_URI = re.compile(r"([a-zA-Z][a-zA-Z0-9+]*)://(.*)", re.DOTALL)


def is_uri(argument: str) -> bool:
    return bool(_URI.fullmatch(argument))


def could_be_manifest(uri: str) -> bool:
    scheme, parts = _split(uri)
    suffix = _suffix(parts)
    return suffix in (".yaml", ".yml") or (suffix == ".json" and scheme in _WEB)


def model_behind(uri: str, format_: str | None) -> FoundModel:
    scheme, parts = _split(uri)
    if scheme not in _SCHEMES:
        known = ", ".join(f"{each}://" for each in (*_SCHEMES, "file"))
        raise UserError(f"{redact(uri)}: a model's URI starts with one of {known}.")
    if not parts:
        raise UserError(f"{redact(uri)} names no model.")
    is_repository = scheme == "hf" and len(parts) <= 2
    by_suffix = None if is_repository else _BY_SUFFIX.get(_suffix(parts))
    if not (format_ := format_ or by_suffix or (_format_of_repository(parts) if scheme == "hf" else None)):
        raise UserError(
            f"{redact(uri)}: the URI does not show the model's format. Add --format with one of "
            f"{', '.join(MODEL_FORMATS)}."
        )
    return FoundModel(name_for(parts, is_file=bool(by_suffix) or _suffix(parts) in _ARCHIVES), format_, uri)


def _split(uri: str) -> tuple[str, list[str]]:
    """The scheme, and the parts of the path that may name the model: no credentials, host or revision."""
    scheme, _, rest = uri.partition("://")
    if scheme in _WEB:
        return scheme, [*filter(None, unquote(re.split(r"[?#]", _CREDENTIALS.sub("", rest))[0]).split("/")[1:])]
    return scheme, [part.partition(":")[0] if scheme == "hf" else part for part in rest.split("/") if part]


def _suffix(parts: list[str]) -> str:
    return PurePosixPath(parts[-1]).suffix.lower() if parts else ""


def _format_of_repository(parts: list[str]) -> str:
    return GGUF if any(part.lower().endswith("gguf") for part in parts[:2]) else HUGGING_FACE
