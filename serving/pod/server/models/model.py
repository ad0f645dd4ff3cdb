"""A loaded model, whatever its library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from serving.pod.server.tables.forms import Array, BadInput, Outputs, listed, objects, shown
from serving.pod.server.tables.signature import Signature, TableSignature, TensorInfo

DEFAULT_OUTPUT = "output-0"
"""What KServe's servers call a tabular model's answer."""

METHODS = ("predict", "predict_proba", "decision_function", "transform")

_MOST_DENSE_VALUES = 2**24


class Fields(dict[str, Array]):
    """The columns of a DataFrame that a model returned. Even one of them keeps its name in a V1 answer."""


@dataclass(frozen=True, kw_only=True)
class Model:
    platform: str
    signature: Signature
    outputs: Sequence[TensorInfo]
    default_outputs: tuple[str, ...]
    compute: Callable[[tuple[str, ...], Any], Outputs]
    """The named outputs for an input that the signature has made. It runs on any thread."""
    is_row_wise: bool = False
    """Whether it runs only library code in which a row's result depends on that row alone."""
    classes: Sequence[Any] = ()
    note: str = ""
    """Says that another version of its library saved it, or is empty."""

    def select(self, wanted: Sequence[str]) -> tuple[str, ...]:
        """The outputs to compute for a request that asks for these, or for none."""
        if not wanted and self.default_outputs:
            return self.default_outputs
        names = [output.name for output in self.outputs]
        if not wanted:
            raise BadInput(f"the model has no predict method; ask for the output {listed(names)}")
        for name in wanted:
            if name not in names:
                raise BadInput(f"the model has no output {shown(name)}, only {listed(names)}")
        return tuple(dict.fromkeys(wanted))

    def call(self, parts: list[Array], outputs: tuple[str, ...]) -> Outputs:
        return self.signature.apply(partial(self.compute, outputs), parts)


def tabular_model(
    platform: str,
    signature: Signature,
    methods: Mapping[str, Callable[[Any], Any]],
    *,
    classes: Sequence[Any] = (),
    has_own_code: bool = False,
    is_row_wise: bool,
) -> Model:
    """A model whose outputs are its `methods`, the default one among them."""

    def compute(outputs: tuple[str, ...], rows: Any) -> Outputs:
        results: Outputs = {}
        for name in outputs:
            # A step may change its input in place.
            result = methods[name](rows if name == outputs[-1] else rows.copy())
            if outputs == (DEFAULT_OUTPUT,) and hasattr(result, "columns"):
                return Fields({str(column): np.asarray(result[column]) for column in result.columns})
            results[name] = result if type(result) is np.ndarray else _array(result)
        return results

    model = Model(
        platform=platform,
        signature=signature,
        outputs=[_expected(name, methods, classes) for name in methods],
        default_outputs=(DEFAULT_OUTPUT,) if DEFAULT_OUTPUT in methods else (),
        compute=compute,
        classes=classes,
    )
    if has_own_code or not isinstance(signature, TableSignature):  # Such code may be slow, or have effects.
        return model
    results: dict[str, Any] = {}
    for name, method in methods.items():
        is_repeat = DEFAULT_OUTPUT in results and method == methods[DEFAULT_OUTPUT]
        results[name] = (
            results[DEFAULT_OUTPUT] if is_repeat else _try(signature, method, is_default=name == DEFAULT_OUTPUT)
        )
    outputs = [each if results[each.name] is None else _as_seen(each, results[each.name]) for each in model.outputs]
    # A classifier of several targets gives a list of arrays, whose first axis is not the rows.
    by_row = all(result is not None and not isinstance(result, list) for result in results.values())
    return replace(model, outputs=outputs, is_row_wise=is_row_wise and by_row)


def _try(signature: TableSignature, method: Callable[[Any], Any], *, is_default: bool) -> Any:
    """Its result for a made-up row, or None if it refuses that."""
    try:
        return signature.apply(lambda rows: {"": method(rows)}, signature.read(signature.example))[""]
    except Exception as error:
        if is_default and isinstance(error, AttributeError):  # It was saved by a version too far from this one.
            raise
        return None


def _as_seen(expected: TensorInfo, result: Any) -> TensorInfo:
    array = _array(result)
    shape = [-1] * array.ndim if isinstance(result, list) else [-1, *array.shape[1:]]
    return TensorInfo(expected.name, array.dtype, shape, expected.facts)


def _expected(name: str, methods: Mapping[str, Callable[[Any], Any]], classes: Sequence[Any]) -> TensorInfo:
    facts = {"classes": list(classes)} if len(classes) and name != "transform" else {}
    if methods[name] == methods.get("predict"):
        return TensorInfo(name, np.array(classes).dtype, (-1,), facts)
    width = len(classes) if classes and methods[name] == methods.get("predict_proba") else -1
    return TensorInfo(name, np.dtype(np.float64), (-1, width), facts)


def _array(result: Any) -> Array:
    if hasattr(result, "toarray"):
        if (size := result.shape[0] * result.shape[1]) > _MOST_DENSE_VALUES:
            raise BadInput(f"the answer would have {size} values, and the limit is {_MOST_DENSE_VALUES}")
        return np.asarray(result.toarray())
    if isinstance(result, list) and len(set(map(type, result))) > 1 and any(type(each) is str for each in result):
        return objects(result)  # NumPy would make text of the numbers.
    try:
        return np.asarray(result)
    except ValueError:  # Rows of different lengths.
        return objects(list(result))
