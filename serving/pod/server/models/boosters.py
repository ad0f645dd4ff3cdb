"""What XGBoost's and LightGBM's models have in common: a matrix of floats in, and scores out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from serving.pod.server.tables.columns import Column
from serving.pod.server.tables.forms import Array

Methods = dict[str, Callable[[Any], Any]]


@dataclass(frozen=True)
class Features:
    """The columns of a model, in order. Without names, each is called by its position."""

    columns: Sequence[Column]
    named: bool
    stored_as: Callable[[str], str] = str


def both_probabilities(scores: Array) -> Array:
    """A binary model scores only its second class."""
    return np.stack((1 - scores, scores), axis=1) if scores.ndim == 1 else scores
