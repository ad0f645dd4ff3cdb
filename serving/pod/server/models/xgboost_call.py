"""The call into XGBoost's C API that `Booster.inplace_predict` makes for a matrix.

That method takes as long to look for other kinds of table, and to wrap its result, as 100 trees take for 30 rows.
"""

import ctypes
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from serving.pod.server.tables.forms import Array

_MATRIX = b'{"data": [%d, true], "shape": [%d, %d], "typestr": "%b", "version": 3}'


def dense_predictor(booster: Any, *, rounds: int, margin: bool) -> Callable[[Array], Array]:
    """With the first `rounds`, or all if that is 0. Threads may call it at once."""
    from xgboost.core import _LIB, _check_call

    settings = {"type": int(margin), "training": False, "strict_shape": False, "missing": math.nan, "cache_id": 0}
    config = json.dumps(settings | {"iteration_begin": 0, "iteration_end": rounds}).encode()
    sizes, floats = ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_float)

    def predict(matrix: Array) -> Array:
        matrix = np.ascontiguousarray(matrix)
        described = _MATRIX % (matrix.ctypes.data, *matrix.shape, matrix.dtype.str.encode())
        shape, dimensions, scores = sizes(), ctypes.c_uint64(), floats()
        results = map(ctypes.byref, (shape, dimensions, scores))
        _check_call(_LIB.XGBoosterPredictFromDense(booster.handle, described, config, None, *results))
        # The scores are in a buffer that this thread's next call uses again.
        copy = np.empty(shape[: dimensions.value], np.float32)
        ctypes.memmove(copy.ctypes.data, scores, copy.nbytes)
        return copy

    return predict
