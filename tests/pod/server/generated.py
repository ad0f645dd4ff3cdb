"""Random tables, models trained on them as people do, and every way to write a table into a request."""

import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd

from tests.harness.model_server import triton_module

_WORDS = ["north", "south", "east", "a b", "München", "Zürich", "10", "007", "x,y", 'say "hi"']


def _column(kind, rows, random):
    def words():
        return random.choice(random.choice(_WORDS, 4, replace=False), rows).astype(object)

    def with_holes(values, hole):
        return np.where(random.random(rows) < 0.25, hole, values)

    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(random.integers(0, 365 * 24, rows), unit="h")
    return {
        "float": lambda: random.normal(size=rows) * 10.0 ** random.integers(-2, 4),
        "float with holes": lambda: with_holes(random.normal(size=rows), np.nan),
        "integer": lambda: random.integers(-5, 50, rows),
        "boolean": lambda: random.random(rows) < 0.5,
        "label": lambda: random.choice([1, 3, 20, 300], rows),
        "boolean with holes": lambda: with_holes((random.random(rows) < 0.5).astype(object), np.nan),
        "text": words,
        "text with NaN": lambda: with_holes(words(), np.nan),
        "text with None": lambda: pd.Series(with_holes(words(), None), dtype=object),
        "category": lambda: pd.Categorical(with_holes(words(), None)),
        "unsorted category": lambda: pd.Categorical(random.choice(["m", "s", "l"], rows), ["s", "xl", "m", "l"]),
        "integer category": lambda: pd.Categorical(random.choice([2, 1, 30, 400], rows), [400, 1, 2, 30]),
        "ordered category": lambda: pd.Categorical(random.choice(["lo", "hi"], rows), ["lo", "hi"], ordered=True),
        "date": lambda: days,
        "date with holes": lambda: days.where(random.random(rows) > 0.25),
        "day": lambda: pd.to_datetime(random.choice(["2024-03-01", "2024-03-02", "2025-01-01"], rows)),
    }[kind]()


COMPLETE = ["float", "integer", "boolean"]
NUMBERS = [*COMPLETE, "float with holes"]
CATEGORIES = ["category", "unsorted category", "integer category", "ordered category"]
LABELS = ["label", "boolean with holes", "text", "text with NaN", "text with None", "day", *CATEGORIES]
DATES = ["date", "date with holes"]


@dataclass
class Training:
    """Each column moves the target, so one that is misread changes the answer."""

    random: np.random.Generator
    kinds: dict[str, str] = field(default_factory=dict)
    table: pd.DataFrame = None
    target: np.ndarray = None

    def draw(self, *groups, rows=160):
        """One to three columns from each group of kinds, in any order."""
        random = self.random
        kinds = [str(kind) for group in groups for kind in random.choice(group, random.integers(1, 4))]
        random.shuffle(kinds)
        self.kinds = {f"{random.choice(['c', 'floor area ', 'größe_'])}{i}": kind for i, kind in enumerate(kinds)}
        self.table = pd.DataFrame({name: _column(kind, rows, random) for name, kind in self.kinds.items()})
        ranks = [pd.factorize(self.table[name], sort=True)[0] for name in self.table]
        self.target = sum(random.uniform(1, 2) * (rank - rank.mean()) / (rank.std() or 1) for rank in ranks)
        return self.table, self.target

    def having(self, kinds):
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def classes(self):
        bounds = np.quantile(self.target, self.pick([0.5], [0.3, 0.6]))
        return np.digitize(self.target, bounds)


@dataclass
class Trained:
    save: Callable[[Path], object]
    outputs: dict[str, Callable]
    """The library's own answers. The first is the one given by default."""
    named: bool = True
    typed: bool = True
    """Whether the model shows the type of every column."""


def _pickled(model, **options):
    names = [name for name in ("predict", "predict_proba", "decision_function", "transform") if hasattr(model, name)]
    outputs = {name: getattr(model, name) for name in names}
    return Trained(lambda folder: (folder / "model.pkl").write_bytes(cloudpickle.dumps(model)), outputs, **options)


def _fit_any(training, *steps, table=None):
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import Ridge, RidgeClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.tree import DecisionTreeRegressor

    names = np.array(["no", "yes", "maybe"])
    last, target = training.pick(
        (Ridge(), training.target),
        (DecisionTreeRegressor(random_state=0), training.target),
        (RidgeClassifier(), names[training.classes()]),
        (RandomForestClassifier(4, random_state=0, n_jobs=1), training.classes()),
    )
    return (make_pipeline(*steps, last) if steps else last).fit(training.table if table is None else table, target)


def _preprocessing(training, *more, numbers=NUMBERS):
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

    steps = [("numbers", make_pipeline(StandardScaler(), SimpleImputer()), training.having(numbers)), *more]
    for name in training.having(LABELS):
        encoder = training.pick(
            OneHotEncoder(handle_unknown="ignore"), OneHotEncoder(), OrdinalEncoder(encoded_missing_value=-1)
        )
        kind = training.kinds[name]
        if kind in ("text with NaN", "text with None", "boolean with holes") and training.pick(True, False):
            marker = None if kind == "text with None" else np.nan
            filling = {"strategy": "most_frequent"} if "boolean" in kind else {"strategy": "constant"}
            encoder = make_pipeline(SimpleImputer(missing_values=marker, **filling), encoder)
        steps.append((f"labels {len(steps)}", encoder, [name]))
    return ColumnTransformer(steps, sparse_threshold=0)


def estimator(training):
    table, _ = training.draw(COMPLETE, COMPLETE)
    return _pickled(_fit_any(training, table=table))


def estimator_without_names(training):
    from sklearn.impute import SimpleImputer

    table, _ = training.draw(NUMBERS, NUMBERS)
    trained = _pickled(_fit_any(training, SimpleImputer(), table=table.to_numpy(float)), named=False)
    trained.outputs = {name: lambda rows, f=f: f(rows.to_numpy(float)) for name, f in trained.outputs.items()}
    return trained


def pipeline(training):
    training.draw(NUMBERS, LABELS, LABELS)
    return _pickled(_fit_any(training, _preprocessing(training)))


def searched_pipeline(training):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    table, target = training.draw(NUMBERS, LABELS)
    search = GridSearchCV(make_pipeline(_preprocessing(training), Ridge()), {"ridge__alpha": [1]}, cv=2)
    return _pickled(search.fit(table, target))


def pipeline_with_dates(training):
    from sklearn.preprocessing import FunctionTransformer

    training.draw(NUMBERS, LABELS, DATES)
    parse = training.pick(lambda column: column, pd.to_datetime)
    hours = FunctionTransformer(lambda dates: dates.apply(lambda column: parse(column).dt.hour).fillna(-1))
    steps = _preprocessing(training, ("dates", hours, training.having(DATES)))
    return _pickled(_fit_any(training, steps), typed=False)


def pipeline_after_own_step(training):
    from sklearn.preprocessing import FunctionTransformer

    training.draw(["float", "float with holes", "integer"], ["label", "text", "text with NaN", "text with None"])
    labels = training.having(["label"])
    own = FunctionTransformer(lambda table: table.astype(dict.fromkeys(labels, str)))
    return _pickled(_fit_any(training, own, _preprocessing(training)), typed=False)


def histogram_boosting(training):
    from sklearn.ensemble import HistGradientBoostingRegressor

    table, target = training.draw(NUMBERS, CATEGORIES)
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=3, categorical_features="from_dtype")
    return _pickled(model.fit(table, target))


def _xgboost_wrapper(training, **options):
    import xgboost

    kind, target = training.pick((xgboost.XGBRegressor, training.target), (xgboost.XGBClassifier, training.classes()))
    return kind(n_estimators=12, learning_rate=0.9, n_jobs=1, enable_categorical=True, **options), target


def _lightgbm_wrapper(training):
    import lightgbm

    kind, target = training.pick(
        (lightgbm.LGBMRegressor, training.target), (lightgbm.LGBMClassifier, training.classes())
    )
    options = {"min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1, "n_jobs": 1, "verbose": -1}
    return kind(n_estimators=8, learning_rate=0.5, **options), target


def xgboost_wrapper(training):
    table, _ = training.draw(NUMBERS, CATEGORIES)
    model, target = _xgboost_wrapper(training, early_stopping_rounds=training.pick(None, 2))
    model.fit(table, target, eval_set=[(table, training.random.permutation(target))], verbose=False)
    if training.pick(True, False):
        return _pickled(model)
    outputs = {"predict": model.predict}
    if hasattr(model, "predict_proba"):  # A saved classifier answers with the booster's probabilities.
        default = model.predict_proba if model.n_classes_ > 2 else lambda rows: model.predict_proba(rows)[:, 1]
        outputs = {"output-0": default, "predict_proba": model.predict_proba, **outputs}
    return Trained(lambda folder: model.save_model(folder / training.pick("m.json", "m.ubj")), outputs)


def xgboost_booster(training):
    import xgboost

    table, target = training.draw(NUMBERS, CATEGORIES)
    data = xgboost.DMatrix(table, target, enable_categorical=True)
    noise = xgboost.DMatrix(table, training.random.permutation(target), enable_categorical=True)
    booster = xgboost.train({"nthread": 1}, data, 9, evals=[(noise, "n")], early_stopping_rounds=3, verbose_eval=False)
    save = training.pick(_pickled(booster).save, lambda folder: booster.save_model(folder / "model.ubj"))
    return Trained(save, {"predict": lambda rows: booster.predict(xgboost.DMatrix(rows, enable_categorical=True))})


def lightgbm_model(training):
    table, _ = training.draw(NUMBERS, CATEGORIES)
    model, target = _lightgbm_wrapper(training)
    booster = model.fit(table, target).booster_
    native = Trained(lambda folder: booster.save_model(folder / "model.txt"), {"predict": booster.predict})
    return training.pick(_pickled(model), _pickled(booster), native)


def pipeline_into_booster(training):
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    table, _ = training.draw(NUMBERS, CATEGORIES[:3])
    model, target = training.pick(_xgboost_wrapper, _lightgbm_wrapper)(training)
    scale = ColumnTransformer([("n", StandardScaler(), training.having(NUMBERS))], remainder="passthrough")
    return _pickled(make_pipeline(scale.set_output(transform="pandas"), model).fit(table, target))


def onnx_model(training):
    import onnxruntime
    import skl2onnx
    from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
    from sklearn.compose import ColumnTransformer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    by_column = training.pick(True, False)
    table, target = training.draw(["float"], ["label", "text"] if by_column else ["float", "integer"])
    if by_column:
        steps = ColumnTransformer([("e", OneHotEncoder(), training.having(LABELS))], remainder="passthrough")
        model = make_pipeline(steps, Ridge()).fit(table, target)
        types = {"float": FloatTensorType, "label": Int64TensorType, "text": StringTensorType}
        inputs = [(name, types[kind]([None, 1])) for name, kind in training.kinds.items()]
    else:
        model, inputs = Ridge().fit(table.to_numpy(), target), [("x", FloatTensorType([None, table.shape[1]]))]
    data = skl2onnx.convert_sklearn(model, initial_types=inputs).SerializeToString()
    session = onnxruntime.InferenceSession(data)

    def predict(rows):
        dtypes = {"float": np.float32, "label": np.int64, "text": object}
        arrays = [rows[[name]].to_numpy(dtypes[kind]) for name, kind in training.kinds.items()] if by_column else None
        feed = zip(session.get_inputs(), arrays or [rows.to_numpy(np.float32)], strict=True)
        return session.run(None, {tensor.name: array for tensor, array in feed})[0]

    return Trained(lambda folder: (folder / "model.onnx").write_bytes(data), {"variable": predict}, named=by_column)


class Inexpressible(Exception):
    """This form of request has no way to write these rows."""


def _cells(column):
    def cell(value):
        if pd.isna(value):
            return None
        return value.isoformat() if isinstance(value, pd.Timestamp) else getattr(value, "item", lambda: value)()

    return [cell(value) for value in column]


def _tensor(name, cells):
    types = set(map(type, cells)) - {type(None)}
    datatype = {frozenset({bool}): "BOOL", frozenset({int}): "INT64"}.get(frozenset(types), "FP64")
    return {"name": name, "datatype": "BYTES" if str in types else datatype, "shape": [len(cells)], "data": cells}


def _by_column(rows):
    return {name: _cells(rows[name]) for name in rows}


def _lists(rows):
    return [list(row) for row in zip(*_by_column(rows).values(), strict=True)]


def _one_tensor(rows):
    tensor = _tensor("input-0", [cell for row in _lists(rows) for cell in row])
    return tensor | {"shape": list(rows.shape)}


def _v1(instances):
    def ask(server, name, rows, output):
        return _checked(server.predict(name, instances(rows), **({"outputs": [output]} if output else {})))[
            "predictions"
        ]

    return ask


def _v2(inputs, compress=False, **others):
    def ask(server, name, rows, output):
        body = json.dumps(
            {"inputs": inputs(rows), "outputs": [{"name": output}] if output else None, **others}
        ).encode()
        content, headers = (gzip.compress(body), {"content-encoding": "gzip"}) if compress else (body, {})
        (tensor,) = _checked(server.http.post(f"/v2/models/{name}/infer", content=content, headers=headers))["outputs"]
        return np.reshape(tensor["data"], tensor["shape"])

    return ask


def _array(tensor):
    """Binary tensors have no null but NaN, and mixed rows are all text."""
    data, datatype = tensor["data"], tensor["datatype"]
    if None in data:
        if datatype == "BYTES":
            raise Inexpressible
        data, datatype = [np.nan if cell is None else cell for cell in data], "FP64"
    dtype = {"BOOL": bool, "INT64": np.int64, "FP64": np.float64, "BYTES": object}[datatype]
    return datatype, np.array([str(cell) for cell in data] if datatype == "BYTES" else data, dtype).reshape(
        tensor["shape"]
    )


def _triton(protocol, inputs, options=(), **sending):
    def ask(server, name, rows, output):
        module, client = triton_module(protocol), getattr(server, f"triton_{protocol}")
        tensors = []
        for tensor in inputs(rows):
            datatype, array = _array(tensor)
            tensors.append(module.InferInput(tensor["name"], tensor["shape"], datatype))
            tensors[-1].set_data_from_numpy(array, **dict(options))
        wanted = [module.InferRequestedOutput(output, **dict(options))] if output else None
        try:
            result = client.infer(name, tensors, outputs=wanted, **sending)
        except module.InferenceServerException as error:
            assert error.status() in ("400", "StatusCode.INVALID_ARGUMENT"), error
            raise Refused(error.message()) from None
        answer = result.get_response(as_json=True) if protocol == "grpc" else result.get_response()
        array = result.as_numpy(answer["outputs"][0]["name"])
        return np.vectorize(lambda each: each.decode() if isinstance(each, bytes) else each)(array)

    return ask


class Refused(Exception):
    pass


def _checked(response):
    if response.status_code == 400:
        raise Refused(response.json()["error"])
    assert response.status_code == 200, response.text
    return response.json()


def _records(rows):
    return [dict(zip(rows, row, strict=True)) for row in _lists(rows)]


def _named_tensors(rows):
    return [_tensor(name, cells) for name, cells in _by_column(rows).items()]


def _column_tensors(rows):
    return [tensor | {"shape": [len(rows), 1]} for tensor in _named_tensors(rows)]


BY_POSITION = {
    "V1 lists": _v1(_lists),
    "V2 one tensor": _v2(lambda rows: [_one_tensor(rows)]),
    "V2 one nested tensor, gzip": _v2(lambda rows: [_one_tensor(rows) | {"data": _lists(rows)}], compress=True),
    "Triton's HTTP, one binary tensor": _triton("http", lambda rows: [_one_tensor(rows)]),
    "Triton's gRPC, one tensor": _triton("grpc", lambda rows: [_one_tensor(rows)]),
}
BY_NAME = {
    "V1 records": _v1(_records),
    "V1 columns": _v1(_by_column),
    "V1 columns as an instance": _v1(lambda rows: [_by_column(rows)]),
    "V1 columns keyed by row": _v1(lambda rows: [{k: dict(enumerate(v)) for k, v in _by_column(rows).items()}]),
    "V2 named columns": _v2(_column_tensors),
    "V2 named columns, as pd": _v2(_named_tensors, parameters={"content_type": "pd"}),
    "Triton's HTTP, JSON columns": _triton("http", _column_tensors, {"binary_data": False}),
    "Triton's HTTP, binary columns, deflate": _triton("http", _named_tensors, request_compression_algorithm="deflate"),
    "Triton's gRPC, columns, gzip": _triton("grpc", _column_tensors, compression_algorithm="gzip"),
}
