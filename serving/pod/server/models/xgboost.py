"""XGBoost: a booster's columns, and its answers as the object that was saved would give them."""

import codecs
import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from serving.pod.server.models.boosters import Features, Methods, both_probabilities
from serving.pod.server.models.model import DEFAULT_OUTPUT
from serving.pod.server.models.xgboost_call import dense_predictor
from serving.pod.server.tables.categories import Categories, Coded
from serving.pod.server.tables.columns import Column, Number
from serving.pod.server.tables.forms import Array, listed

# The numbers that a model's file gives to the integer types of categories.
_INTEGER_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=9))
_CATEGORIES = '"cats":'
_LOST = "\ufffd"


class _NonAsciiCategories(Categories):
    """Names that can be read in two ways, since a loaded model no longer says which version wrote them.

    Before 3.4, XGBoost counts characters and stores as many bytes, so the last names lose their ends. It compares only
    what it kept, and so does this.
    """

    def __init__(self, likely: list[str], unlikely: list[str]) -> None:
        super().__init__(likely)
        self._unlikely = dict(zip(unlikely, likely, strict=False))
        self._cut = [name for name in likely if _LOST in name]

    def find(self, cell: Any) -> Any:
        if not isinstance(value := super().find(cell), str):
            return value
        fitting = [value] if value in self.codes else self._fitting_cut_names(value)
        if value in self._unlikely and self._unlikely[value] not in fitting:
            fitting.append(self._unlikely[value])
        if len(fitting) > 1:
            raise ValueError(
                f"which could be any of {listed(fitting)}: XGBoost before 3.4 does not store categories whole "
                "unless they are ASCII"
            )
        return fitting[0] if fitting else value

    def _fitting_cut_names(self, value: str) -> list[str]:
        return [name for name in self._cut if len(name) == len(value) and value.startswith(name.partition(_LOST)[0])]


def features_of(booster: Any) -> Features:
    width = booster.num_features()
    names = booster.feature_names or [str(index) for index in range(width)]
    types = booster.feature_types or ["float"] * width
    encodings = _encodings(booster) if "c" in types else []
    columns: list[Column] = []
    for index, (name, kind) in enumerate(zip(names, types, strict=True)):
        if kind == "c" and encodings and any(encodings[index].values()):
            columns.append(_category_column(name, encodings[index]))
        else:
            columns.append(Number(name=name, takes_missing=True))
    return Features(columns, named=bool(booster.feature_names))


def unnamed_categories(booster: Any, features: Features) -> list[str]:
    """Category columns of a model that holds only their codes, as before XGBoost 3.1."""
    pairs = zip(features.columns, booster.feature_types or (), strict=False)
    return [column.name for column, kind in pairs if kind == "c" and type(column) is Number]


def methods_of(booster: Any, threads: int) -> Methods:
    import xgboost

    booster.set_param({"nthread": threads, "device": "cpu"})
    learner = json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    wrapper = json.loads(booster.attr("scikit_learn") or "{}")
    # After early stopping a wrapper's `predict` ends at the best round, and a Booster's does not.
    best = booster.attr("best_iteration") if wrapper else None

    def scorer(*, margin: bool) -> Callable[[Array], Array]:
        if learner["gradient_booster"]["name"] != "gblinear":
            return dense_predictor(booster, rounds=int(best) + 1 if best else 0, margin=margin)
        options = {"output_margin": margin, "validate_features": False}
        return lambda matrix: np.asarray(booster.predict(xgboost.DMatrix(matrix, nthread=threads), **options))

    scores, margins_of = scorer(margin=False), scorer(margin=True)

    def probabilities(matrix: Array) -> Array:
        if objective != "multi:softmax":
            return both_probabilities(scores(matrix))
        margins = margins_of(matrix)
        powers = np.exp(margins - margins.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def labels(matrix: Array) -> Array:
        found = scores(matrix)
        if objective == "multi:softmax":
            return found.astype(np.int32)
        return np.asarray(found.argmax(axis=1) if objective == "multi:softprob" else (found > 0.5).astype(np.int64))

    is_classifier = wrapper.get("_estimator_type") == "classifier" or wrapper.get("type") == "XGBClassifier"
    methods: Methods = {DEFAULT_OUTPUT: scores, "predict": labels if is_classifier else scores}
    if objective in ("binary:logistic", "multi:softprob", "multi:softmax"):
        methods["predict_proba"] = probabilities
    return methods | {"decision_function": margins_of}


def _encodings(booster: Any) -> list[dict[str, Any]]:
    """One for each column, or none. `Booster.get_categories` needs PyArrow, and fails on names that were cut."""
    text = booster.save_raw("json").decode()
    start = text.find(_CATEGORIES)
    return [] if start < 0 else list(json.JSONDecoder().raw_decode(text, start + len(_CATEGORIES))[0]["enc"])


def _category_column(name: str, encoding: dict[str, Any]) -> Column:
    if "type" in encoding:
        stored = np.dtype(_INTEGER_TYPES[encoding["type"]])
        return Coded(name=name, categories=Categories(encoding["values"]), refuses_new=True, stored=stored)
    data = bytes(value % 256 for value in encoding["values"])
    return Coded(name=name, categories=_text_categories(data, list(pairwise(encoding["offsets"]))), refuses_new=True)


def _text_categories(data: bytes, bounds: list[tuple[int, int]]) -> Categories:
    import xgboost

    text = codecs.getincrementaldecoder("utf-8")().decode(data).ljust(len(data), _LOST)
    by_character = [text[start:end] for start, end in bounds]
    if data.isascii():
        return Categories(by_character)
    try:
        by_byte = [data[start:end].decode() for start, end in bounds]
    except UnicodeDecodeError:
        return _NonAsciiCategories(by_character, [])
    if xgboost.__version__.startswith(("3.1.", "3.2.", "3.3.")):
        return _NonAsciiCategories(by_character, by_byte)
    return _NonAsciiCategories(by_byte, by_character)
