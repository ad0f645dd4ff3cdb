"""Learning the types of a scikit-learn model's columns, which it does not record, from the steps that read them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from serving.pod.server.models import lightgbm, xgboost
from serving.pod.server.models.estimators import is_library, is_own_code, kind_of, library_of, parts_of, steps_of
from serving.pod.server.tables.categories import Categories, Coded, Encoded, OneOf
from serving.pod.server.tables.columns import Column, Number, Text, Unused, is_missing
from serving.pod.server.tables.forms import spaceless
from serving.pod.server.tables.untyped import Untyped

VECTORIZERS = ("CountVectorizer", "HashingVectorizer", "TfidfVectorizer")

_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
# Each of these hands its table, as it is, to the estimators that the function gives.
_DELEGATES: dict[str, Callable[[Any], Sequence[Any]]] = {
    "CalibratedClassifierCV": lambda step: [each.estimator for each in step.calibrated_classifiers_],
    "FeatureUnion": lambda step: [each for _, each in step.transformer_list],
    "FixedThresholdClassifier": lambda step: [getattr(step, "estimator_", step.estimator)],
    "FrozenEstimator": lambda step: [step.estimator],
    "TransformedTargetRegressor": lambda step: [step.regressor_],
    "TunedThresholdClassifierCV": lambda step: [step.estimator_],
    **dict.fromkeys(
        ("GridSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV", "RandomizedSearchCV"),
        lambda step: [step.best_estimator_],
    ),
    **dict.fromkeys(
        """
        MultiOutputClassifier MultiOutputRegressor OneVsRestClassifier StackingClassifier StackingRegressor
        VotingClassifier VotingRegressor
        """.split(),
        lambda step: list(step.estimators_),
    ),
}


@dataclass
class _Uses:
    """What the steps show of one column."""

    name: str
    readers: list[Column] = field(default_factory=list)
    by_own_code: bool = False
    imputed_from: list[Any] = field(default_factory=list)


_Table = list[_Uses | None]
"""What a step is given. None is a column that an earlier step has made."""


def first_step(estimator: Any) -> Any:
    """The one that is handed the caller's table."""
    if kind_of(estimator) == "Pipeline":
        steps = steps_of(estimator)
        return first_step(steps[0]) if steps else estimator
    if delegates := _DELEGATES.get(kind_of(estimator)):
        return first_step(next(step for step in delegates(estimator) if step != "drop"))
    return estimator


def takes_plain_text(vectorizer: Any) -> bool:
    """With functions of one's own, a document may be anything, such as a list of tokens."""
    return not any(map(callable, (vectorizer.analyzer, vectorizer.preprocessor, vectorizer.tokenizer)))


def names_in(step: Any) -> list[str]:
    """Those of the columns that it was fitted on, if they had any."""
    if library_of(getattr(step, "booster_", None)) == "lightgbm":  # It makes some up.
        features = lightgbm.features_of(step.booster_)
        return [column.name for column in features.columns] if features.named else []
    return list(map(str, getattr(step, "feature_names_in_", ())))


def columns_of(estimator: Any, names: Sequence[str]) -> list[Column]:
    trace, table = _Trace(), [_Uses(name) for name in names]
    trace.follow_to_end(estimator, [*table])
    later = trace.later
    return [_column(uses, later.get(uses.name) or later.get(spaceless(uses.name))) for uses in table]


def later_columns_of(estimator: Any) -> list[Column]:
    """For a model whose first step records nothing: the columns that the next one names."""
    trace = _Trace()
    trace.follow_to_end(estimator, [])
    return [_untyped(name, uses) for name, uses in trace.later.items()]


class _Trace:
    def __init__(self) -> None:
        self.later: dict[str, _Uses] = {}
        """Columns that came out of somebody's own step. One with an input's name is likely to be that input."""

    def follow_to_end(self, estimator: Any, table: _Table) -> None:
        """What comes out unchanged is shown to the caller, or read as numbers by steps that are not followed."""
        _pass_to_own_code(self._follow(estimator, table) or [])

    def _follow(self, step: Any, table: _Table) -> _Table | None:
        """Returns the step's output: empty if it is all new, and None if somebody's own code made it."""
        kind = kind_of(step)
        if step in (None, "passthrough") or (kind == "FunctionTransformer" and step.func is None):
            return table
        if step == "drop":
            return []
        if kind == "Pipeline":
            return self._pipeline(step, table)
        if kind == "ColumnTransformer":
            return self._column_transformer(step, table)
        if kind == "FeatureUnion":
            return self._union(step, table)
        if kind in _DELEGATES:
            return self._delegating(step, table)
        if kind == "SimpleImputer":
            return _imputer(step, table)
        if kind == "MissingIndicator":
            for uses in filter(None, table):
                uses.imputed_from.append(step.missing_values)
            return []
        return _read(step, table)

    def _pipeline(self, pipeline: Any, table: _Table | None) -> _Table | None:
        for _, step in pipeline.steps:
            if table is None and (names := names_in(step)):
                table = [self.later.setdefault(name, _Uses(name)) for name in names]
            if table is not None:
                table = self._follow(step, table)
        return table

    def _column_transformer(self, step: Any, table: _Table) -> _Table:
        output: _Table = []
        for name, transformer, _ in step.transformers_ if table else ():
            span = step.output_indices_[name]
            if indices := step._transformer_to_input_indices[name]:
                made = self._follow(transformer, [table[index] if index < len(table) else None for index in indices])
                output += _padded(made, span.stop - span.start)
        return output

    def _delegating(self, step: Any, table: _Table) -> _Table:
        for delegate in _DELEGATES[kind_of(step)](step):
            self.follow_to_end(delegate, table)
        if kind_of(step).startswith("Stacking") and step.passthrough:
            self.follow_to_end(step.final_estimator_, [*[None] * sum(step._n_feature_outs), *table])
        return []

    def _union(self, step: Any, table: _Table) -> _Table:
        output: _Table = []
        is_aligned = True
        for _, branch in step.transformer_list:
            made = self._follow(branch, table) or []
            if not is_aligned:
                _pass_to_own_code(made)
            elif branch != "drop":
                try:
                    output += _padded(made, len(table if made is table else branch.get_feature_names_out()))
                except (AttributeError, ValueError):  # It does not say how many columns it makes.
                    _pass_to_own_code(made)
                    is_aligned = False
        return output


def _read(step: Any, table: _Table) -> _Table | None:
    if (readers := _readers(step, len(table))) is None:
        _pass_to_own_code(table)
        return None
    for uses, reader in zip(table, readers, strict=False):
        if uses:
            uses.readers.append(reader)
    if hasattr(step, "get_support") and not hasattr(step, "predict"):
        return list(compress(table, step.get_support()))
    return []


def _padded(table: _Table | None, width: int) -> _Table:
    return ([*(table or ())] + [None] * width)[:width]


def _pass_to_own_code(table: _Table) -> None:
    for uses in filter(None, table):
        uses.by_own_code = True


def _imputer(step: Any, table: _Table) -> _Table:
    takes_numbers = step.strategy in ("mean", "median") or step.statistics_.dtype.kind in "biuf"
    output: _Table = []
    for uses, statistic in zip(table, step.statistics_.tolist(), strict=False):
        if uses:
            uses.imputed_from.append(step.missing_values)
            uses.readers += [Number(name="")] if takes_numbers else []
        if getattr(step, "keep_empty_features", False) or statistic is None or not is_missing(statistic):
            output.append(uses)
    return output


def _readers(step: Any, width: int) -> Sequence[Column] | None:
    """How the step reads each of its columns, or None if that is not known."""
    kind = kind_of(step)
    if not is_library(step) or kind.startswith("Dummy"):
        return None
    if library_of(step) == "xgboost":
        return xgboost.features_of(step.get_booster()).columns
    if library_of(step) == "lightgbm":
        return lightgbm.features_of(step.booster_).columns
    if kind in _ENCODERS:
        return [_encoded(each, getattr(step, "handle_unknown", "") == "error") for each in step.categories_]
    if kind in VECTORIZERS:
        return [Text(name="")] if takes_plain_text(step) else None
    if kind in ("KBinsDiscretizer", "QuantileTransformer"):
        edges = step.bin_edges_ if kind == "KBinsDiscretizer" else step.quantiles_.T
        return [Number(name="", stored=_dtype_of_edges(each)) for each in edges]
    if kind.startswith("HistGradientBoosting"):
        return _histogram_readers(step, width)
    if any(is_own_code(part) or kind_of(part) in _ENCODERS + VECTORIZERS for part in parts_of(step)):
        return None
    return [Number(name="")] * width


def _dtype_of_edges(edges: Any) -> np.dtype[Any]:
    """Edges are often values of training, and 0.3 in 64 bits is on the other side of 0.3 in 32."""
    edges = np.asarray(edges, np.float64)
    has_32_bits = (edges.astype(np.float32) == edges) & (np.round(edges * 2**10) != edges * 2**10)
    return np.dtype(np.float32 if has_32_bits.any() else np.float64)


def _histogram_readers(step: Any, width: int) -> list[Column]:
    readers: list[Column] = [Number(name="", takes_missing=True)] * step.n_features_in_
    if preprocessor := getattr(step, "_preprocessor", None):
        lists = preprocessor.named_transformers_["encoder"].categories_
        for index, values in zip(np.flatnonzero(step.is_categorical_), lists, strict=True):
            readers[index] = _encoded(values, refuses_new=False)
    return readers[:width]


def _encoded(values: Any, refuses_new: bool) -> Encoded:
    import pandas

    absent = pandas.isna(values)
    present = pandas.to_datetime(values[~absent]) if values.dtype.kind == "M" else values[~absent]
    missing = tuple(values[absent]) if values.dtype == object and absent.any() else (math.nan,)
    return Encoded(
        name="",
        categories=Categories(present),
        stored=values.dtype,
        missing=missing,
        refuses_new=refuses_new,
        takes_missing=bool(absent.any()) or not refuses_new,
    )


def _column(uses: _Uses, later: _Uses | None) -> Column:
    """Of several readers, the most particular decides: what it takes, the others took too."""
    takes_missing = bool(uses.imputed_from) or all(reader.takes_missing for reader in uses.readers)
    for kind in (Coded, OneOf, Encoded, Text):
        if reader := next((reader for reader in uses.readers if isinstance(reader, kind)), None):
            if isinstance(reader, Encoded | Text) and _marker(uses) is None and not _learnt_missing(reader):
                reader = (
                    replace(reader, missing=(None,)) if isinstance(reader, Encoded) else Text(name="", missing=None)
                )
            return replace(reader, name=uses.name, takes_missing=takes_missing)
    if uses.by_own_code or (uses.imputed_from and not uses.readers):
        return _untyped(uses.name, uses if uses.imputed_from else later)
    if numbers := [reader.stored for reader in uses.readers if isinstance(reader, Number)]:
        return Number(name=uses.name, takes_missing=takes_missing, stored=min(numbers))
    return Unused(name=uses.name, required=bool(uses.readers))


def _untyped(name: str, later: _Uses | None) -> Untyped:
    if later is None or not (later.readers or later.imputed_from):
        return Untyped(name=name)
    encoded = next((reader for reader in later.readers if isinstance(reader, Encoded)), None)
    column = Untyped(name=name, missing=(_marker(later),), takes_missing=bool(later.imputed_from))
    if encoded is None:
        return replace(column, category=next((each for each in later.readers if isinstance(each, Coded)), None))
    texts = encoded.categories.codes
    if _learnt_missing(encoded):
        column = replace(column, missing=encoded.missing)
    elif "<NA>" in texts:
        import pandas

        column = replace(column, missing=(pandas.NA,))
    elif "None" in texts and "nan" not in texts and not later.imputed_from:
        column = replace(column, missing=(None, math.nan))
    # A step that makes text of numbers tells 3 from 3.0, and both from True.
    spelt = {type(number) for number in encoded.categories.spellings} if encoded.categories.are_text else set()
    return replace(column, numbers=np.dtype(spelt.pop())) if len(spelt) == 1 else column


def _marker(uses: _Uses) -> Any:
    return None if any(value is None for value in uses.imputed_from) else math.nan


def _learnt_missing(reader: Column) -> bool:
    return isinstance(reader, Encoded) and any(not isinstance(marker, float) for marker in reader.missing)
