"""How a file is encoded, as far as its name and its first bytes tell."""

import re
from enum import Enum
from pathlib import Path

from serving.pod.server.formats import LIGHTGBM, ONNX, SKLEARN, XGBOOST, Format
from serving.text import decode_text

EXPECTED = (
    "A model is a file ending in .joblib, .pkl, .pickle or .skops (scikit-learn), .ubj, .json, .bst or .xgb (XGBoost), "
    ".txt, .bst or .lgb (LightGBM) or .onnx, or a folder that MLflow saved."
)
_START_BYTES = 2048
_LIGHTGBM_START = re.compile(r"\s*tree\s")
# XGBoost's save_config() also writes a "learner", but one without trees.
_XGBOOST_CONFIG = '{"learner":{"generic_param"'


class Encoding(Enum):
    PICKLE = "pickle"
    SKOPS = "skops"
    XGBOOST = "xgboost"
    LIGHTGBM = "lightgbm"
    ONNX = "onnx"

    @property
    def format(self) -> Format:
        """What `--framework` prefers it for."""
        return {Encoding.XGBOOST: XGBOOST, Encoding.LIGHTGBM: LIGHTGBM, Encoding.ONNX: ONNX}.get(self, SKLEARN)


_BY_SUFFIX = {
    ".joblib": Encoding.PICKLE,
    ".pkl": Encoding.PICKLE,
    ".pickle": Encoding.PICKLE,
    ".skops": Encoding.SKOPS,
    ".onnx": Encoding.ONNX,
}
# These suffixes say too little: both boosters use .bst, pickles get any of them, and most .json files are not models.
_UNLESS_CONTENT_DIFFERS = {
    ".bst": Encoding.XGBOOST,
    ".ubj": Encoding.XGBOOST,
    ".xgb": Encoding.XGBOOST,
    ".model": Encoding.XGBOOST,
    ".lgb": Encoding.LIGHTGBM,
    ".json": None,
    ".txt": None,
}


def encoding_of(path: Path) -> Encoding | None:
    """None for a file that is not meant as a model or a saved object."""
    suffix = path.suffix.lower()
    if suffix not in _UNLESS_CONTENT_DIFFERS:
        return _BY_SUFFIX.get(suffix)
    return encoding_by_content(path) or _UNLESS_CONTENT_DIFFERS[suffix]


def encoding_by_content(path: Path) -> Encoding | None:
    start = start_of(path)
    if re.match(rb"\x80[\x02-\x05]", start):
        return None if path.suffix.lower() in (".json", ".txt") else Encoding.PICKLE
    text = decode_text(start, "replace")
    if _LIGHTGBM_START.match(text):
        return Encoding.LIGHTGBM
    compact = "".join(text.split())[:256]
    is_json = compact.startswith("{") and '"learner":{' in compact and not compact.startswith(_XGBOOST_CONFIG)
    return Encoding.XGBOOST if is_json or start.startswith((b"{L\0", b"binf")) else None


def start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)
