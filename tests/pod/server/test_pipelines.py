"""Pipelines that hide their columns' types in some way. Each must answer its training rows as it does in process."""

import numpy as np
import pandas as pd
import pytest

from serving.pod.server.files.mlflow import Declared, DeclaredColumn
from serving.pod.server.models.tabular import estimator_model
from serving.pod.server.tables.forms import BadInput, Records, Rows
from tests.pod.server.lazy import ml

pytestmark = [pytest.mark.xdist_group("model_server"), pytest.mark.filterwarnings("ignore")]

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "floor area": RANDOM.random(120).round(1),
        "seconds": 1.7e9 + RANDOM.random(120) * 100,
        "store": RANDOM.integers(1, 4, 120),
        "stars": pd.Categorical(RANDOM.integers(1, 6, 120), ordered=True),
        "zone": pd.Categorical(RANDOM.choice([10, 20, 30], 120)),
        "city": pd.Categorical(RANDOM.choice(["Oslo", "Rome"], 120)),
        "note": pd.Series(RANDOM.choice(["good one", "bad one", None], 120), dtype="string"),
        "tags": [["red", "big", "old"][: 1 + row % 3] for row in range(120)],
    }
)
TARGET = sum(pd.factorize(TABLE[name].astype(str), sort=True)[0] % 7 for name in TABLE).astype(float)


def lightgbm():
    return ml.LGBMRegressor(n_estimators=5, min_child_samples=2, min_data_per_group=2, n_jobs=1, verbose=-1)


def xgboost(**options):
    return ml.XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1, **options)


def scaled(*names):
    return ml.make_column_transformer((ml.StandardScaler(), list(names)), remainder="passthrough")


def answer(model, table, declared=None):
    served = estimator_model(model, declared, 1)
    return served.call(served.signature.read(table), served.default_outputs)["output-0"]


def records(table):
    """With the keys in reverse, and each number as short as its type allows."""
    cells = table.astype({name: str for name in table if table[name].dtype == np.float32})
    cells = cells.astype({name: float for name in table if table[name].dtype == np.float32}).astype(object)
    return Records(cells.where(table.notna(), None).iloc[:, ::-1].to_dict("records"))


def unchanged(rows):
    return rows


PIPELINES = {
    "32 bits in one branch only": (
        ["city", "seconds"],
        lambda: [
            ml.make_column_transformer(
                (ml.make_pipeline(ml.TfidfVectorizer(dtype=np.float32), ml.TruncatedSVD(1)), "city"),
                (ml.StandardScaler(), ["seconds"]),
            ),
            ml.Ridge(),
        ],
    ),
    "categories through an own step to XGBoost": (["zone", "city", "store"], lambda: [ml.Own(unchanged), xgboost()]),
    "categories through an own function to LightGBM": (
        ["zone", "city", "floor area"],
        lambda: [ml.FunctionTransformer(unchanged), lightgbm()],
    ),
    "an own step that makes categories of integers": (
        ["store", "floor area"],
        lambda: [
            ml.FunctionTransformer(
                lambda rows: rows.assign(store=rows["store"].map({1: "z", 2: "y", 3: "x"}).astype("category"))
            ),
            lightgbm(),
        ],
    ),
    "an own step that computes with a category first": (
        ["store", "floor area"],
        lambda: [ml.Own(lambda rows: rows.assign(n=rows["store"] * 2).astype({"store": "category"})), xgboost()],
    ),
    "an own step before LightGBM, which checks no names": (
        ["floor area", "store", "zone"],
        lambda: [ml.Own(lambda rows: rows.assign(ratio=rows["floor area"] / rows["store"])), lightgbm()],
    ),
    "columns that only a stack's last estimator reads": (
        ["floor area", "store"],
        lambda: [
            ml.StackingRegressor(
                [("a", ml.make_pipeline(ml.make_column_transformer((ml.StandardScaler(), ["store"])), ml.Ridge()))],
                passthrough=True,
            )
        ],
    ),
    "32 bits only after scaling": (
        ["seconds"],
        lambda: [ml.StandardScaler(), ml.FunctionTransformer(lambda rows: rows.astype(np.float32)), ml.Ridge()],
    ),
    "categories through a selector": (
        ["zone", "store"],
        lambda: [ml.VarianceThreshold().set_output(transform="pandas"), xgboost()],
    ),
    "categories through a union": (
        ["zone", "store"],
        lambda: [
            ml.make_union(ml.make_column_transformer((ml.StandardScaler(), ["store"])), "passthrough"),
            ml.Ridge(),
        ],
    ),
    "a nullable text made plain": (
        ["note"],
        lambda: [
            ml.FunctionTransformer(lambda rows: rows.map(str)),
            ml.OneHotEncoder(handle_unknown="ignore"),
            ml.Ridge(),
        ],
    ),
    "lists as values": (
        ["tags", "store"],
        lambda: [ml.make_column_transformer((ml.CountVectorizer(analyzer=unchanged), "tags")), ml.Ridge()],
    ),
    "a linear booster": (["floor area", "store"], lambda: [xgboost(booster="gblinear")]),
    "LightGBM beside a member that checks names": (
        ["floor area", "store"],
        lambda: [ml.VotingRegressor([("a", lightgbm()), ("b", ml.make_pipeline(scaled("floor area"), ml.Ridge()))])],
    ),
}


@pytest.mark.parametrize(("names", "steps"), PIPELINES.values(), ids=list(PIPELINES))
def test_a_pipeline_answers_as_in_process(names, steps):
    model = ml.make_pipeline(*steps()).fit(TABLE[names], TARGET)
    wanted = model.predict(TABLE[names])
    np.testing.assert_allclose(answer(model, records(TABLE[names])), wanted, rtol=1e-5)
    for row in range(6):
        np.testing.assert_allclose(answer(model, records(TABLE[names].iloc[[row]])), wanted[[row]], rtol=1e-5)


@pytest.mark.parametrize("booster", [lightgbm, xgboost])
def test_pandas_output_that_was_set_for_the_whole_process(booster):
    table = TABLE[["floor area", "zone"]]
    with ml.config_context(transform_output="pandas"):
        model = ml.make_pipeline(scaled("floor area"), booster()).fit(table, TARGET)
        wanted = model.predict(table)
    np.testing.assert_allclose(answer(model, records(table)), wanted)


def test_names_given_to_a_booster_for_a_plot_change_nothing():
    table = TABLE[["city", "store"]]
    model = ml.make_pipeline(ml.OneHotEncoder(), lightgbm()).fit(
        table, TARGET, lgbmregressor__feature_name=list("abcde")
    )
    np.testing.assert_allclose(answer(model, records(table)), model.predict(table))


def test_a_new_category_behind_an_own_step_is_not_passed_off_as_a_code():
    model = ml.make_pipeline(ml.Own(unchanged), xgboost()).fit(TABLE[["zone", "store"]], TARGET)
    with pytest.raises(ValueError, match="not in the training set"):
        answer(model, Records([{"zone": 99.0, "store": 1}]))


@pytest.mark.parametrize(
    "step",
    [lambda: ml.KBinsDiscretizer(4, dtype=np.float64), lambda: ml.QuantileTransformer(n_quantiles=120)],
    ids=["bins", "quantiles"],
)
def test_bins_of_values_in_32_bits(step):
    table = TABLE[["floor area"]].astype(np.float32)
    model = ml.make_pipeline(step(), ml.Ridge()).fit(table, TARGET)
    np.testing.assert_allclose(answer(model, records(table)), model.predict(table))


def test_lightgbm_with_a_declared_integer_beside_an_ordered_category_is_never_misread():
    table = TABLE[["store", "stars"]]
    model = lightgbm().fit(table, TARGET, categorical_feature=["store"])
    with pytest.raises(BadInput, match="does not say what that means"):
        answer(model, records(table))
    table = table.assign(stars=table["stars"].cat.rename_categories(list("abcde")))
    model = lightgbm().fit(table, TARGET, categorical_feature=["store"])
    np.testing.assert_allclose(answer(model, records(table)), model.predict(table))


def test_an_mlflow_signature_keeps_what_later_steps_show_and_makes_no_column_optional():
    table = pd.DataFrame({"c": ["a", "b", np.nan], "n": [0.0, 1, 0]})
    model = ml.make_pipeline(ml.Own(unchanged), ml.OneHotEncoder(handle_unknown="ignore"), ml.Ridge()).fit(
        table, [0, 10, 20]
    )
    declared = Declared((DeclaredColumn("c", "string"), DeclaredColumn("n", "double")), None, None)
    np.testing.assert_allclose(answer(model, records(table), declared), model.predict(table))
    with pytest.raises(BadInput, match="lacks the column 'c'"):
        answer(model, Records([{"C": "a", "n": 0}]), declared)


TEXTS = ["Good one", "Bad one", "Good good"]
CLEANERS = {
    "a loop": lambda texts: [text.lower() for text in texts],
    "a method of a Series": lambda texts: texts.str.lower(),
}


@pytest.mark.parametrize("rows", [Rows(TEXTS), Rows([[text] for text in TEXTS]), Records([{"text": TEXTS[0]}])])
@pytest.mark.parametrize("cleaner", CLEANERS.values(), ids=list(CLEANERS))
def test_an_own_step_before_a_vectorizer_gets_the_texts(cleaner, rows):
    model = ml.make_pipeline(ml.Own(cleaner), ml.CountVectorizer(), ml.Ridge()).fit(pd.Series(TEXTS), [10, 0, 20])
    got = answer(model, rows)
    np.testing.assert_allclose(got, model.predict(pd.Series(TEXTS))[: 1 if isinstance(rows, Records) else 3])


def test_tokens_and_hashed_records():
    tokens, hashed = [["aa", "bb"], ["cc"]], [{"a": "x", "n": 1}, {"a": "y", "n": 2}]
    for step, rows, table in (
        (ml.CountVectorizer(analyzer=list), tokens, Rows(tokens)),
        (ml.FeatureHasher(8), hashed, Records(hashed)),
    ):
        model = ml.make_pipeline(step, ml.Ridge()).fit(rows, [0, 10])
        np.testing.assert_allclose(answer(model, table), model.predict(rows))


BY_POSITION = {
    "an array": lambda rows: np.log1p(np.asarray(rows, float)),
    "an array, less a column": lambda rows: rows.drop(columns=["seconds"]).to_numpy(),
    "a table with new names": lambda rows: pd.DataFrame(
        np.asarray(rows)[:, ::-1], columns=rows.columns[::-1].sort_values()
    ),
}


@pytest.mark.parametrize("function", BY_POSITION.values(), ids=list(BY_POSITION))
def test_code_that_reads_by_position_never_gets_named_columns_even_if_two_orders_give_one_label(function):
    table = TABLE[["floor area", "seconds", "store"]].assign(seconds=RANDOM.random(120))
    model = ml.make_pipeline(ml.Own(function), ml.LogisticRegression()).fit(
        table, table["floor area"] * 4 > table["store"]
    )
    for row in range(10):
        with pytest.raises(BadInput, match="by position"):
            answer(model, records(table.iloc[[row]]))


def test_metadata_of_a_model_that_shares_no_calls():
    model = ml.KNeighborsClassifier(1).fit([[0], [1]], [[0, 1], [1, 0]])
    default = estimator_model(model, None, 1).outputs[0]
    assert (default.dtype, default.shape) == (np.int64, [-1, 2])
