"""What each of several saved files is for, told without running any of them."""

import io
import pickle
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from serving.pod.server.files.encodings import Encoding, encoding_by_content
from serving.pod.server.files.pickles import decompressed
from serving.pod.server.files.skops import SCHEMA

_SAMPLE_BYTES = 4 << 20
_LIBRARY_MODULE = re.compile(rb"(?:sklearn|xgboost|lightgbm)\.[a-z_.]+")
_SKOPS_MODULE = re.compile(rb'"__module__":\s*"([\w.]+)"')
_PICKLED_CLASS = re.compile(rb"\x8c.([A-Za-z_][\w.]*)\x94\x8c.[A-Z]\w*\x94\x93", re.DOTALL)
_PLAIN_DATA = {"builtins", "__builtin__", "copyreg", "copy_reg", "_codecs", "collections", "datetime", "pathlib"}
_PLAIN_DATA |= {"numpy", "pandas", "scipy", "joblib"}
_LABELS = "sklearn.preprocessing._label"
_PREPROCESSING = (
    *("sklearn.preprocessing", "sklearn.impute", "sklearn.compose._column", "sklearn.decomposition"),
    *("sklearn.feature_", "sklearn.kernel_approximation", "sklearn.random_projection"),
    *("category_encoders", "feature_engine"),
)
_NEUTRAL = ("sklearn.pipeline", "sklearn.utils", "sklearn.base")
_NAMED_AS_PREPROCESSING = re.compile(r"(?!.*model).*(scaler|preprocessor|vectori[sz]er|imputer|normali[sz]er)", re.I)


class Role(Enum):
    MODEL = "model"
    PREPROCESSING = "preprocessing"
    LABELS = "labels"
    DATA = "data"


@dataclass(frozen=True)
class _Sample:
    first: str | None
    """The module of the first class that is more than plain data, or "" if the file cannot be made out."""
    libraries: frozenset[str] = frozenset()
    may_hold_more: bool = True
    """The file goes on beyond the sample, or has a class of which nothing is known."""


@dataclass(frozen=True)
class SavedFile:
    path: Path
    encoding: Encoding

    @cached_property
    def role(self) -> Role:
        if self.encoding not in (Encoding.PICKLE, Encoding.SKOPS):
            # Tokenizers and word vectors end in .model too.
            is_foreign = self.path.suffix.lower() == ".model" and not encoding_by_content(self.path)
            return Role.DATA if is_foreign else Role.MODEL
        first, libraries = self._sample.first, self._sample.libraries
        if first == _LABELS and libraries == {_LABELS}:
            return Role.LABELS
        predicts = any(not module.startswith(_PREPROCESSING + _NEUTRAL) for module in libraries)
        if first and first.startswith(_PREPROCESSING):
            return Role.PREPROCESSING
        if first == "sklearn.pipeline" and self._has_preprocessing and not (predicts or self._sample.may_hold_more):
            return Role.PREPROCESSING
        if not predicts and _NAMED_AS_PREPROCESSING.match(self.path.stem):
            return Role.PREPROCESSING
        return Role.DATA if first is None and not predicts else Role.MODEL

    @property
    def is_readable(self) -> bool:
        return self._sample.first != ""

    def is_pipeline_around(self, library: str) -> bool:
        """Whether it holds preprocessing, and a model of the library with this module name."""
        if self.encoding not in (Encoding.PICKLE, Encoding.SKOPS):
            return False
        return self._has_preprocessing and any(name.startswith(f"{library}.") for name in self._sample.libraries)

    @property
    def _has_preprocessing(self) -> bool:
        return any(module.startswith(_PREPROCESSING) and module != _LABELS for module in self._sample.libraries)

    @cached_property
    def _sample(self) -> _Sample:
        try:
            if self.encoding is Encoding.SKOPS:
                with zipfile.ZipFile(self.path) as archive, archive.open(SCHEMA) as schema:
                    start = schema.read(_SAMPLE_BYTES)
                named = [module.decode() for module in _SKOPS_MODULE.findall(start)]
                first = next((module for module in named if module.partition(".")[0] not in _PLAIN_DATA), None)
            else:
                with decompressed(self.path) as stream:
                    start = stream.read(_SAMPLE_BYTES)
                named = [module.decode() for module in _PICKLED_CLASS.findall(start)]
                first = _first_module(start)
        except Exception:  # Each decompressor has errors of its own, and loading reports them.
            return _Sample("")
        libraries = frozenset(module.decode() for module in _LIBRARY_MODULE.findall(start))
        unknown = {module.partition(".")[0] for module in named if not module.startswith(_PREPROCESSING + _NEUTRAL)}
        return _Sample(first, libraries, len(start) == _SAMPLE_BYTES or not unknown <= _PLAIN_DATA)


class _Found(Exception):
    pass


class _Placeholder:
    """Stands for every class and function of plain data, so that nothing in the pickle runs."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


def _first_module(start: bytes) -> str | None:
    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module.partition(".")[0] in _PLAIN_DATA:
                return _Placeholder
            raise _Found(module)

    with suppress(Exception):
        try:
            Reader(io.BytesIO(start)).load()
        except _Found as found:
            return str(found)
        return None
    # The sample ended, or joblib's first array began.
    return None if start.startswith(b"\x80") else ""
