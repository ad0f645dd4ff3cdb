"""Any model that is given a table: a booster, a scikit-learn estimator or pipeline, or an object with `predict`."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from serving.pod.server.files.mlflow import Declared
from serving.pod.server.models import lightgbm, xgboost
from serving.pod.server.models.boosters import Features, Methods
from serving.pod.server.models.declared import declared_features
from serving.pod.server.models.estimators import is_library, is_own_code, is_row_wise, kind_of, library_of, parts_of
from serving.pod.server.models.model import DEFAULT_OUTPUT, METHODS, Model, tabular_model
from serving.pod.server.models.pipelines import VECTORIZERS, columns_of, first_step, later_columns_of
from serving.pod.server.models.threads import limit_threads
from serving.pod.server.tables.columns import Column, Number, Text
from serving.pod.server.tables.forms import listed
from serving.pod.server.tables.signature import Layout, Signature, TableSignature
from serving.pod.server.tables.unlisted import OpenSignature, RecordSignature
from serving.pod.server.tables.untyped import Untyped

log = logging.getLogger(__name__)

# A model that has these in 32 bits was trained on such a table, and some refuse any other.
_FITTED_ARRAYS = ("cluster_centers_", "coef_", "components_")


def booster_model(booster: Any, declared: Declared | None, threads: int) -> Model:
    library = xgboost if library_of(booster) == "xgboost" else lightgbm
    methods = library.methods_of(booster, threads)
    if declared and declared.method in methods:
        methods[DEFAULT_OUTPUT] = methods[declared.method]
    if library is xgboost and (unnamed := xgboost.unnamed_categories(booster)):
        log.warning("XGBoost stored no categories for the column %s, so requests must send codes", listed(unnamed))
    signature = _matrix_signature(declared_features(library.features_of(booster), declared))
    # A booster knows its classes only by number.
    probabilities = methods.get("predict_proba")
    classes = range(probabilities(np.zeros((1, len(signature.columns)))).shape[1] if probabilities else 0)
    return tabular_model(library_of(booster), signature, methods, classes=list(classes), is_row_wise=True)


def estimator_model(estimator: Any, declared: Declared | None, threads: int) -> Model:
    _check_fitted(estimator)
    parts = list(parts_of(estimator))
    limit_threads(parts, threads)

    methods: Methods = {name: getattr(estimator, name) for name in METHODS if hasattr(estimator, name)}
    asked = "predict_proba" if os.environ.get("PREDICT_PROBA", "").lower() == "true" else declared and declared.method
    if default := (asked and getattr(estimator, asked, None)) or methods.get("predict"):
        methods = {DEFAULT_OUTPUT: default, **methods}
    signature = _signature(estimator, parts, declared)
    is_typed = isinstance(signature, TableSignature) and not any(isinstance(c, Untyped) for c in signature.columns)
    return tabular_model(
        library_of(estimator) if is_library(estimator) else "sklearn",
        signature,
        methods,
        classes=_classes(estimator),
        is_row_wise=is_typed and all(map(is_row_wise, parts)),
    )


def _check_fitted(estimator: Any) -> None:
    """Only a library's predictor can tell. A transformer may have nothing to fit."""
    last = estimator.steps[-1][1] if kind_of(estimator) == "Pipeline" else estimator
    if is_library(last) and hasattr(last, "predict") and kind_of(last) != "FixedThresholdClassifier":
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(last)


def _signature(estimator: Any, parts: list[Any], declared: Declared | None) -> Signature:
    first = first_step(estimator)
    if kind_of(first) in VECTORIZERS:
        return TableSignature([Text(name="text")], Layout.DOCUMENTS, named=False)
    if kind_of(first) == "DictVectorizer":
        return RecordSignature(first.feature_names_, first.separator)
    if library_of(estimator) == "xgboost":
        return _matrix_signature(declared_features(xgboost.features_of(estimator.get_booster()), declared))
    if library_of(estimator) == "lightgbm":
        return _matrix_signature(declared_features(lightgbm.features_of(estimator.booster_), declared))

    recorded = _features(estimator, first, parts)
    features = declared_features(recorded, declared)
    columns = features.columns
    wants_frame = features.named and (recorded.named or not recorded.columns)
    if any(isinstance(column, Untyped) for column in recorded.columns) or not recorded.columns:
        if not features.named and all(isinstance(column, Untyped | Number) for column in columns):
            dtype = np.dtype(declared.tensor_dtype) if declared and declared.tensor_dtype else None
            return OpenSignature(len(columns) or None, [] if columns else later_columns_of(estimator), dtype)
    # Checking a DataFrame takes scikit-learn longer than most predictions.
    elif all(type(column) is Number for column in columns) and not (wants_frame and any(map(_reads_names, parts))):
        return _matrix_signature(features)
    layout = Layout.FRAME if wants_frame else Layout.MIXED
    return TableSignature(columns, layout, named=features.named, stored_as=features.stored_as)


def _features(estimator: Any, first: Any, parts: list[Any]) -> Features:
    """With no columns if the model does not say how many it has."""
    names = _recorded(estimator, first, "feature_names_in_")
    width = _recorded(estimator, first, "n_features_in_")
    stored_as: Callable[[str], str] = str
    if library_of(getattr(first, "booster_", None)) == "lightgbm":
        own = lightgbm.features_of(first.booster_)
        names, stored_as = [column.name for column in own.columns] if own.named else None, own.stored_as
    if names is None and not width:
        return Features([], named=False)
    columns = columns_of(estimator, [str(name) for name in (range(width) if names is None else names)])
    if any(map(_is_32_bit, parts)):
        columns = [_in_32_bits(column) for column in columns]
    return Features(columns, names is not None, stored_as)


def _recorded(estimator: Any, first: Any, attribute: str) -> Any:
    found = getattr(first, attribute, None)
    return getattr(estimator, attribute, None) if found is None else found


def _is_32_bit(part: Any) -> bool:
    fitted = getattr(part, "__dict__", {}) if library_of(part) == "sklearn" else {}
    return any(getattr(fitted.get(name), "dtype", None) == np.float32 for name in _FITTED_ARRAYS)


def _in_32_bits(column: Column) -> Column:
    return replace(column, stored=np.dtype(np.float32)) if isinstance(column, Number) else column


def _reads_names(part: Any) -> bool:
    return is_own_code(part) or kind_of(part) in ("ColumnTransformer", "FunctionTransformer")


def _matrix_signature(features: Features) -> TableSignature:
    return TableSignature(features.columns, Layout.MATRIX, named=features.named, stored_as=features.stored_as)


def _classes(estimator: Any) -> Sequence[Any]:
    classes = getattr(estimator, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1:
        return ()
    return [each if isinstance(each, int | float) else str(each) for each in classes.tolist()]
