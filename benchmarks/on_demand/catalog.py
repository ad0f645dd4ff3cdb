"""Distinct scikit-learn models of mixed sizes, and what the library itself answers for each."""

import json
import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

FILE = "model.joblib"

_FEATURES = 30
_UNIT_BYTES = 8 * (_FEATURES + 2)
_LARGEST_TO_SMALLEST = 100
# What a loaded model takes in Salver's server beyond its file: 14 to 18 KiB were measured.
_OVERHEAD_BYTES = 16 * 2**10

_ROWS = np.random.default_rng(0).normal(size=(8, _FEATURES)).round(2)
BODIES = [json.dumps({"instances": [row]}).encode() for row in _ROWS.tolist()]


class _Answer(msgspec.Struct):
    predictions: tuple[float]


@dataclass(frozen=True)
class Model:
    name: str
    file_bytes: int
    predictions: Sequence[float]
    """For each of BODIES."""

    @property
    def memory(self) -> int:
        return self.file_bytes + _OVERHEAD_BYTES

    @property
    def path(self) -> str:
        return f"/{self.name}/{FILE}"

    def is_right(self, body: int, answer: bytes) -> bool:
        """Rows that share a call may differ in their last digits. Two models' answers differ in their first."""
        try:
            [value] = msgspec.json.decode(answer, type=_Answer).predictions
        except msgspec.DecodeError:
            return False
        return math.isclose(value, self.predictions[body], rel_tol=1e-9, abs_tol=1e-9)


def write_models(folder: Path, count: int, total_bytes: float, seed: int) -> list[Model]:
    """Regressors with random weights and one hidden layer, whose width is log-uniform."""
    from sklearn.neural_network import MLPRegressor  # It takes seconds to import, which --help should not.

    random = np.random.default_rng(seed)
    shares = _LARGEST_TO_SMALLEST ** random.random(count)
    models = []
    for number, size in enumerate(shares / shares.sum() * total_bytes):
        width = math.ceil(size / _UNIT_BYTES)
        estimator = MLPRegressor(hidden_layer_sizes=(width,))
        estimator.n_features_in_, estimator.n_layers_, estimator.n_outputs_ = _FEATURES, 3, 1
        estimator.out_activation_ = "identity"
        estimator.coefs_ = [random.uniform(-1, 1, shape) for shape in ((_FEATURES, width), (width, 1))]
        estimator.intercepts_ = [random.uniform(-1, 1, units) for units in (width, 1)]
        (own := folder / f"m{number}").mkdir()
        written = (own / FILE).write_bytes(pickle.dumps(estimator))
        models.append(Model(own.name, written, estimator.predict(_ROWS).tolist()))
    return models
