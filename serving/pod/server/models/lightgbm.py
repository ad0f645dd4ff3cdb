"""LightGBM: a booster's columns, and its answers."""

import re
from functools import partial
from typing import Any

import numpy as np

from serving.pod.server.models.boosters import Features, Methods, both_probabilities
from serving.pod.server.models.model import DEFAULT_OUTPUT
from serving.pod.server.tables.categories import Categories, Coded, OneOf
from serving.pod.server.tables.columns import Column, Number, Unused
from serving.pod.server.tables.forms import Array, spaceless

_NEVER_VARIED = "none"
_ADVICE = "LightGBM does not record which columns were ordered categories; train it on their codes, or unordered"


def features_of(booster: Any) -> Features:
    names: list[str] = booster.feature_name()
    named = names != [f"Column_{index}" for index in range(len(names))]
    if not named:
        names = [str(index) for index in range(len(names))]
    lists = [Categories(values) for values in booster.pandas_categorical or ()]
    if not lists:
        return Features([Number(name=name, takes_missing=True) for name in names], named, spaceless)
    text = booster.model_to_string(num_iteration=1)
    ranges = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    declared = re.findall(r"\d+", text.rpartition("\n[categorical_feature:")[2].partition("]")[0])
    options = _options(ranges, lists, {int(index) for index in declared})
    columns = [_column(*each, lists) for each in zip(names, ranges, options, strict=True)]
    return Features(columns, named, spaceless)


def methods_of(booster: Any, threads: int) -> Methods:
    def scores(matrix: Array, raw: bool = False) -> Array:
        return np.asarray(booster.predict(matrix, raw_score=raw, num_threads=threads))

    methods: Methods = {DEFAULT_OUTPUT: scores, "predict": scores}
    if re.search(r"^objective=(binary|multiclass)", booster.model_to_string(num_iteration=1), re.MULTILINE):
        methods["predict_proba"] = lambda matrix: both_probabilities(scores(matrix))
    return methods | {"decision_function": partial(scores, raw=True)}


def _options(ranges: list[str], lists: list[Categories], declared: set[int]) -> list[list[int | None]]:
    """For each column, the lists of categories that may be its own. None means that it may hold plain numbers.

    The file has the lists in the order of their columns, but does not say which those are. Unless the trainer chose
    otherwise, each unordered one is declared categorical. An ordered one looks like a column of small integers.
    """
    fits = [[_holds_codes(range_, len(each.values)) for each in lists] for range_ in ranges]
    spans = [[_spans_codes(range_, len(each.values)) for each in lists] for range_ in ranges]
    declared |= {index for index, range_ in enumerate(ranges) if not range_.startswith(("[", _NEVER_VARIED))}
    certain = {column for column in declared if column < len(ranges) and any(spans[column])}
    # If the counts agree, the usual case stands unless another column has every code of some list.
    usual = [fits[at] if at in declared - certain else spans[at] for at in range(len(ranges))]
    return (
        (len(declared) == len(lists) and _assignments(usual, must_have=certain))
        or _assignments(fits, must_have=certain)
        or _assignments(fits, must_have=set())
        or [[None, *range(len(lists))] for _ in ranges]
    )


def _assignments(fits: list[list[bool]], must_have: set[int]) -> list[list[int | None]]:
    """What each column gets, over every way to hand out all the lists in order. Empty if there is no way."""
    count = len(fits[0])

    def steps(column: int, used: int) -> list[tuple[int | None, int]]:
        plain = [] if column in must_have else [(None, used)]
        return [*plain, *([(used, used + 1)] if used < count and fits[column][used] else [])]

    reached = [{0}]
    for column in range(len(fits)):
        reached.append({after for used in reached[-1] for _, after in steps(column, used)})
    options: list[list[int | None]] = []
    completes = reached[-1] & {count}
    for column in reversed(range(len(fits))):
        ways = [(used, own) for used in reached[column] for own, after in steps(column, used) if after in completes]
        options.append(list({own for _, own in ways}))
        completes = {used for used, _ in ways}
    return options[::-1] if completes else []


def _holds_codes(range_: str, count: int) -> bool:
    """Whether the values of training, as `[low:high]` or as `-1:0:2`, could be the codes of that many categories."""
    if range_ == _NEVER_VARIED:
        return True
    return all(-1 <= value < count and value.is_integer() for value in map(float, range_.strip("[]").split(":")))


def _spans_codes(range_: str, count: int) -> bool:
    if range_ == _NEVER_VARIED or not _holds_codes(range_, count):
        return False
    return {0, count - 1} <= set(map(float, range_.strip("[]").split(":")))


def _column(name: str, range_: str, options: list[int | None], lists: list[Categories]) -> Column:
    candidates: list[Column] = [
        Number(name=name, takes_missing=True)
        if number is None
        else Coded(name=name, categories=lists[number], refuses_new=False)
        for number in options
    ]
    if len(candidates) == 1:
        return candidates[0]
    if range_ == _NEVER_VARIED:
        return Unused(name=name, required=True)
    return OneOf(name=name, candidates=tuple(candidates), advice=_ADVICE)
