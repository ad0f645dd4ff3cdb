"""The models that servers are measured on, the files that they load them from, and requests with known answers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks.harness.load import Traffic
from salver.local.ports import LOOPBACK, free_port

MODEL_NAME = "m"

_FEATURES = 30
_DISTINCT_REQUESTS = 64
_NUMBER_COLUMNS = [f"number{index}" for index in range(8)]
_TEXT_COLUMNS = [f"text{index}" for index in range(4)]


@dataclass(frozen=True)
class Model:
    estimator: Any
    file: Path
    framework: str


class _Output(msgspec.Struct):
    data: list[float | list[float]]


class _Answer(msgspec.Struct):
    id: str
    outputs: tuple[_Output]


def train(kind: str, folder: Path) -> Model:
    """A `linear`, `forest`, `xgboost` or `pipeline` regressor, alone in a new folder. Every call makes the same."""
    # These take seconds to import, which --help should not.
    import joblib
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler
    from xgboost import XGBRegressor

    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, _FEATURES))
    by_column = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), _NUMBER_COLUMNS), (OneHotEncoder(), _TEXT_COLUMNS)
    )
    estimator = {
        "pipeline": make_pipeline(by_column, Ridge()),
        "linear": make_pipeline(StandardScaler(), Ridge()),
        "forest": RandomForestRegressor(n_estimators=100, max_depth=8, max_features=5, random_state=0),
        "xgboost": XGBRegressor(n_estimators=100, max_depth=6, n_jobs=1),
    }[kind].fit(_named(rows) if kind == "pipeline" else rows, rows @ random.normal(size=_FEATURES) + np.sin(rows[:, 0]))

    folder.mkdir()
    if kind == "xgboost":
        estimator.save_model(folder / "model.ubj")
        return Model(estimator, folder / "model.ubj", "xgboost")
    joblib.dump(estimator, folder / "model.joblib")
    return Model(estimator, folder / "model.joblib", "sklearn")


def tables_for(estimator: Any, rows: int) -> list[Any]:
    tables = np.random.default_rng(1).normal(size=(_DISTINCT_REQUESTS, rows, _FEATURES)).round(6)
    return list(map(_named, tables) if hasattr(estimator, "feature_names_in_") else tables)


def traffic_for(estimator: Any, rows: int, callers: int) -> Traffic:
    """V2 requests. A server repeats a request's id, which says what the library itself predicts for that answer."""
    tables = tables_for(estimator, rows)
    predictions = {str(index): estimator.predict(table) for index, table in enumerate(tables)}

    def answered(body: bytes) -> int | None:
        try:
            answer = msgspec.json.decode(body, type=_Answer)
            got, right = np.ravel(answer.outputs[0].data), predictions[answer.id]
        except (ValueError, KeyError):
            return None
        return int(answer.id) if got.shape == right.shape and np.allclose(got, right, rtol=1e-5, atol=1e-5) else None

    return Traffic([_request(index, table) for index, table in enumerate(tables)], callers, answered)


def write_mlserver_settings(folder: Path, model: Model, port: int, grpc_port: int, *, batching: bool) -> Path:
    """A folder for `mlserver start`. It gets one process, as the other servers do, and logs no request."""
    runtimes = {"sklearn": "mlserver_sklearn.SKLearnModel", "xgboost": "mlserver_xgboost.XGBoostModel"}
    ports = {"http_port": port, "grpc_port": grpc_port, "metrics_port": free_port()}
    of_server = {"host": LOOPBACK, **ports, "parallel_workers": 0, "debug": False}
    of_model = {"name": MODEL_NAME, "implementation": runtimes[model.framework], "parameters": {"uri": str(model.file)}}
    limits = {"max_batch_size": 16, "max_batch_time": 0.002} if batching else {}
    folder.mkdir()
    (folder / "settings.json").write_text(json.dumps(of_server))
    (folder / "model-settings.json").write_text(json.dumps(of_model | limits))
    return folder


def _named(rows: NDArray[np.float64]) -> Any:
    import pandas

    numbers = dict(zip(_NUMBER_COLUMNS, rows.T, strict=False))
    words = np.array(["low", "middle", "high"], object)[np.digitize(rows.T[len(numbers) :], [-0.5, 0.5])]
    return pandas.DataFrame(numbers | dict(zip(_TEXT_COLUMNS, words, strict=False)))


def _request(index: int, table: Any) -> bytes:
    if isinstance(table, np.ndarray):
        tensor = {"name": "input-0", "datatype": "FP64", "shape": table.shape, "data": table.ravel().tolist()}
        return json.dumps({"id": str(index), "inputs": [tensor]}).encode()
    # MLServer needs to be told of text, and both peers of a table.
    text = {"datatype": "BYTES", "parameters": {"content_type": "str"}}
    inputs = [
        {"name": name, "shape": [len(table), 1], "data": table[name].tolist()}
        | (text if name in _TEXT_COLUMNS else {"datatype": "FP64"})
        for name in table
    ]
    return json.dumps({"id": str(index), "inputs": inputs, "parameters": {"content_type": "pd"}}).encode()
