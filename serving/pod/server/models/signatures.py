"""The signature of a pickled estimator: its columns, and the form in which it wants them."""

from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np

from serving.pod.server.files.mlflow import Declared
from serving.pod.server.models import lightgbm, xgboost
from serving.pod.server.models.boosters import Features
from serving.pod.server.models.declared import declared_features
from serving.pod.server.models.estimators import is_library, is_own_code, kind_of, last_step, library_of, steps_of
from serving.pod.server.models.pipelines import (
    VECTORIZERS,
    columns_of,
    first_step,
    later_columns_of,
    names_in,
    takes_plain_text,
)
from serving.pod.server.tables.column_order import ColumnOrder
from serving.pod.server.tables.columns import Column, Number, Text
from serving.pod.server.tables.forms import spaceless
from serving.pod.server.tables.signature import Layout, Signature, TableSignature
from serving.pod.server.tables.unlisted import OpenSignature, RecordSignature
from serving.pod.server.tables.untyped import Untyped

_WEIGHTS = ("X_fit_", "cluster_centers_", "coef_", "coefs_", "components_")


def signature_of(features: Features, layout: Layout) -> TableSignature:
    return TableSignature(features.columns, layout, named=features.named, stored_as=features.stored_as)


def estimator_signature(estimator: Any, parts: list[Any], declared: Declared | None) -> Signature:
    if signature := _without_columns(estimator, declared):
        return signature
    recorded = _features(estimator, parts)
    later = [] if recorded.columns else later_columns_of(estimator)
    features = declared_features(recorded, declared, later)

    has_own_reader = not recorded.columns or any(isinstance(column, Untyped) for column in recorded.columns)
    if has_own_reader and not features.named and all(isinstance(each, Untyped | Number) for each in features.columns):
        dtype = np.dtype(declared.tensor_dtype) if declared and declared.tensor_dtype else None
        return OpenSignature(len(features.columns) or None, later, dtype, order=_column_order(estimator))

    had_frame = recorded.named or (features.named and not recorded.columns)
    is_booster = library_of(estimator) in ("xgboost", "lightgbm")
    is_numeric = is_booster or (not has_own_reader and all(type(each) is Number for each in features.columns))
    # Checking a DataFrame takes a library longer than most predictions.
    if is_numeric and not (had_frame and any(map(_needs_frame, parts))):
        return signature_of(features, Layout.MATRIX)
    return signature_of(features, Layout.FRAME if had_frame else Layout.MIXED)


def _without_columns(estimator: Any, declared: Declared | None) -> Signature | None:
    """For a model of texts, or of records."""
    first = first_step(estimator)
    if kind_of(first) == "DictVectorizer":
        return RecordSignature(first.feature_names_, first.separator)
    if kind_of(first) == "FeatureHasher" and first.input_type == "dict":
        return RecordSignature((), "=")
    if kind_of(first) in VECTORIZERS and takes_plain_text(first):
        return TableSignature([Text(name="text")], Layout.DOCUMENTS, named=False)
    reads_texts = kind_of(first_step(_split(estimator)[1])) in VECTORIZERS
    has_columns = hasattr(first, "n_features_in_") or (declared and len(declared.columns) > 1)
    return OpenSignature(takes_documents=True) if reads_texts and not has_columns else None


def _split(estimator: Any) -> tuple[list[Any], Any]:
    """The steps of one's own with which a pipeline starts, and the step after them."""
    steps = (steps_of(estimator) if kind_of(estimator) == "Pipeline" else []) or [estimator]
    own = list(takewhile(lambda step: not is_library(step) or kind_of(step) == "FunctionTransformer", steps[:-1]))
    return own, steps[len(own)]


def _column_order(estimator: Any) -> ColumnOrder:
    own, following = _split(estimator)
    if not own or not is_library(following):
        return ColumnOrder()
    return ColumnOrder(
        partial(reduce, lambda rows, step: step.transform(rows), own),
        names_in(following),
        is_checked=library_of(first_step(following)) != "lightgbm",
    )


def _features(estimator: Any, parts: list[Any]) -> Features:
    """With no columns if the model does not say how many it has."""
    if library_of(estimator) == "xgboost":
        return xgboost.features_of(estimator.get_booster())
    if library_of(estimator) == "lightgbm":
        return lightgbm.features_of(estimator.booster_)

    first = first_step(estimator)
    if is_lightgbm := library_of(getattr(first, "booster_", None)) == "lightgbm":
        # Another member of an ensemble may have the names as they were written, and insist on them.
        stored = names_in(first)
        others = (names_in(part) for part in parts if library_of(part) in ("sklearn", "xgboost"))
        names = next((each for each in others if each != stored == list(map(spaceless, each))), stored)
    else:
        names = names_in(first) or names_in(estimator)
    width = len(names) or getattr(first, "n_features_in_", 0) or getattr(estimator, "n_features_in_", 0)
    columns = columns_of(estimator, names or [str(index) for index in range(width)]) if width else []
    if _was_fitted_in_32_bits(estimator, parts):
        columns = list(map(_in_32_bits, columns))
    return Features(columns, bool(names), spaceless if is_lightgbm else str)


def _was_fitted_in_32_bits(estimator: Any, parts: list[Any]) -> bool:
    """A single column of 64 would have made the last step's weights so. Some steps refuse any other table."""
    if any(is_own_code(part) or kind_of(part) == "KBinsDiscretizer" for part in parts):  # These may convert.
        return False
    last = last_step(estimator)
    found = (vars(last).get(name) for name in _WEIGHTS if library_of(last) == "sklearn")
    return any(getattr(each[0] if isinstance(each, list) else each, "dtype", None) == np.float32 for each in found)


def _in_32_bits(column: Column) -> Column:
    return replace(column, stored=np.dtype(np.float32)) if isinstance(column, Number) else column


def _needs_frame(part: Any) -> bool:
    if library_of(part) == "xgboost":
        return getattr(part, "booster", None) == "gblinear"
    return is_own_code(part) or kind_of(part) in ("ColumnTransformer", "FunctionTransformer")
