"""Models and rows where a plausible reading would give a wrong answer, and what the server does instead."""

import numpy as np
import pandas as pd
import pytest

from serving.pod.server.files.mlflow import Declared, DeclaredColumn
from serving.pod.server.models.tabular import booster_model, estimator_model
from serving.pod.server.scheduler import answer_alone
from serving.pod.server.tables.forms import BadInput, Columns, Records, Rows, objects
from tests.pod.server.lazy import ml

pytestmark = [pytest.mark.xdist_group("model_server"), pytest.mark.filterwarnings("ignore")]


def ask(model, rows, output=None, declared=None):
    """The answer as a list, or the refusal's message."""
    served = (booster_model if type(model).__name__ == "Booster" else estimator_model)(model, declared, 1)
    table = rows if not isinstance(rows, list) else Records(rows) if isinstance(rows[0], dict) else Rows(rows)
    try:
        result = answer_alone("m", served, served.signature.read(table), served.select([output] if output else []))
    except BadInput as error:
        return str(error)
    if isinstance(result, Exception):
        assert result.status == 400, result
        return str(result)
    return pytest.approx(next(iter(result.values())).tolist(), abs=0.5)


def encoded(values, *steps, **options):
    """Answers 0, 10, 20 and so on, for the values of a column `c` in turn."""
    table = pd.DataFrame({"c": pd.Series(values, dtype=object if None in values else None)})
    return ml.make_pipeline(*steps, ml.OneHotEncoder(**options), ml.LinearRegression()).fit(
        table, 10 * np.arange(len(values))
    )


IGNORING = {"handle_unknown": "ignore"}
CATEGORIES = {
    "a number written as text": ([5, 7], "7", [10]),
    "an integer written as a float": ([5, 7], 7.0, [10]),
    "a text written as its number": (["10115", "20095"], 20095, [10]),
    "a number that two texts spell": (["01", "1"], 1, "holds 1, and its categories are text"),
    "a float cut to 32 bits": ([0.1, 0.2], float(np.float32(0.2)), [10]),
    "a float that training had in 32 bits": (list(np.float32([0.1, 0.3])), 0.3, [10]),
    "an integer too large for a float": ([2**60, 2**60 + 1], 2**60 + 1, [10]),
    "a boolean written as a word": ([False, True], "True", [10]),
    "a null where training had None": (["a", "b", None], None, [20]),
    "a null where training had NaN": (["a", "b", np.nan], None, [20]),
    "a null where training had both": (["a", None, np.nan], None, "learnt None and NaN as two categories"),
    "a date": (list(pd.to_datetime(["2024-01-02", "2024-02-01"])), "2024-02-01", [10]),
    "a date that may be either way round": (list(pd.to_datetime(["2024-01-02", "2024-02-01"])), "01/02/2024", "not a"),
    "a date in another zone": (list(pd.date_range("2024", periods=2, tz="UTC")), "2024-01-02T01:00+01:00", [10]),
    "a date without its zone": (list(pd.date_range("2024", periods=2, tz="UTC")), "2024-01-02", "have a time zone"),
    "a new category, which the encoder ignores": (["a", "b"], "z", [5]),
    "an object": (["a", "b"], [[1, 2]], "column 'c', row 0, holds a list"),
}


def check(got, wanted):
    assert wanted in got if isinstance(wanted, str) else got == wanted


@pytest.mark.parametrize(("values", "cell", "wanted"), CATEGORIES.values(), ids=list(CATEGORIES))
def test_a_category_is_found_however_it_is_written(values, cell, wanted):
    check(ask(encoded(values, **IGNORING), Columns({"c": cell if isinstance(cell, list) else [cell]})), wanted)


def test_a_category_that_the_encoder_refuses_is_named():
    assert "column 'c', row 1, holds 'z', which is none of 'a', 'b'" in ask(encoded(["a", "b"]), [["a"], ["z"]])


GRID = pd.DataFrame([(a, b) for a in range(10) for b in range(10)], columns=["floor area", "rooms"])
PRICES = 10.0 * GRID["floor area"] + GRID["rooms"]


class ByPosition:
    def predict(self, rows):
        return np.asarray(rows) @ [10.0, 1.0]


class ByName:
    def predict(self, rows):
        return 10.0 * rows["floor area"] + rows["rooms"]


MODELS = {
    "named": lambda: ml.LinearRegression().fit(GRID, PRICES),
    "unnamed": lambda: ml.LinearRegression().fit(GRID.to_numpy(), PRICES),
    "dropping": lambda: ml.make_pipeline(ml.make_column_transformer(("passthrough", ["rooms"])), ml.Ridge()).fit(
        GRID, PRICES
    ),
    "own step first": lambda: ml.make_pipeline(ml.Own(lambda rows: rows), ml.LinearRegression()).fit(GRID, PRICES),
    "by position": ByPosition,
    "by name": ByName,
    "by position, and nearly always 0": lambda: type(
        "Rare", (), {"predict": lambda _, rows: ByPosition().predict(rows) == 81}
    )(),
    "constant": lambda: type("Constant", (), {"predict": lambda _, rows: [7.0] * len(rows)})(),
}
HOUSE = {"rooms": 1, "floor area": 8}
NAMES = {
    "any order": ("named", [HOUSE], [81]),
    "a key that the model does not know": ("named", [HOUSE | {"id": "x"}], [81]),
    "a mistyped key": ("named", [{"Rooms": 1, "floor area": 8}], "lacks the column 'rooms'; it has 'Rooms'"),
    "a key in only some records": ("named", [HOUSE, {"rooms": 1}], "'floor area' is in instance 0 and not in"),
    "columns of different lengths": ("named", Columns({"rooms": [1], "floor area": [8, 9]}), "has 2 rows"),
    "rows keyed in different orders": ("named", [{"rooms": {"a": 1, "b": 2}, "floor area": {"b": 0, "a": 8}}], [81, 2]),
    "one column as the only tensor": ("named", Rows(np.ones((2, 1)), "rooms"), "lacks the column 'floor area'"),
    "names for a model that has none": ("unnamed", [HOUSE], "saved without names"),
    "numbers as names": ("unnamed", [{"1": 1, "0": 8}], [81]),
    "no column that the model drops": ("dropping", [{"rooms": 1}], [46]),
    "the order of a later step": ("own step first", [HOUSE], [81]),
    "own code that reads by name": ("by name", [HOUSE], [81]),
    "own code that reads by position": ("by position", [HOUSE], "by position, and does not record their order"),
    "the same, where no order shows it": ("by position, and nearly always 0", [{"a": 2, "b": 3}], "by position"),
    "own code that reads nothing": ("constant", [HOUSE], [7]),
    "own code given a list": ("by position", [[8, 1]], [81]),
}


@pytest.mark.parametrize(("model", "rows", "wanted"), NAMES.values(), ids=list(NAMES))
def test_columns_go_by_name_or_not_at_all(model, rows, wanted):
    check(ask(MODELS[model](), rows), wanted)


def own_code(function, values):
    steps = ml.make_pipeline(
        ml.FunctionTransformer(lambda table: function(table["c"]).to_frame()), ml.LinearRegression()
    )
    table = pd.DataFrame({"c": values})
    return steps.fit(table, function(table["c"]))


DAYS = ["2024-03-05", "2023-11-20"]
OWN_CODE = {
    "dates": (lambda c: c.dt.month, pd.to_datetime(DAYS), "2020-07-01", [7]),
    "dates, with a lone null": (lambda c: c.dt.month.fillna(0), pd.to_datetime(DAYS), None, [0]),
    "dates, given a word": (lambda c: c.dt.month, pd.to_datetime(DAYS), "July", "own code was given 'c' as text"),
    "text that looks like dates": (lambda c: c.str[5:7].astype(int), DAYS, "2020-07-01", [7]),
    "text, with a lone null": (lambda c: c.fillna("").str.len(), ["a", "abc"], None, [0]),
    "code that takes either, differently": (
        lambda c: c.map(str).str.len(),
        ["a", "abc"],
        DAYS[0],
        "two readings of column 'c'",
    ),
}


@pytest.mark.parametrize(("function", "values", "cell", "wanted"), OWN_CODE.values(), ids=list(OWN_CODE))
def test_own_code_gets_the_one_reading_that_it_takes(function, values, cell, wanted):
    check(ask(own_code(function, values), [{"c": cell}]), wanted)


@pytest.mark.parametrize(("declared", "length"), [("string", 10), ("datetime", 19)])
def test_an_mlflow_signature_settles_the_type(declared, length):
    model = own_code(lambda column: column.map(str).str.len(), ["a", "abc"])
    assert ask(model, [[DAYS[0]]], declared=Declared((DeclaredColumn("c", declared),), None, None)) == [length]


def test_an_mlflow_signature_names_the_columns_of_a_model_that_has_none():
    columns = tuple(DeclaredColumn(name, "long") for name in GRID)
    for model in (MODELS["unnamed"](), ByName()):
        assert ask(model, [HOUSE], declared=Declared(columns, None, None)) == [81]


def test_numbers_that_own_code_turns_into_text_get_their_type_back():
    model = encoded([5, 7], ml.FunctionTransformer(lambda table: table.astype(str)), **IGNORING)
    assert ask(model, Rows(np.array([[7.0]]))) == [10]


def test_one_tensor_of_text_does_not_say_which_values_are_numbers():
    model = ml.make_pipeline(ml.FunctionTransformer(lambda table: table * 2), ml.LinearRegression()).fit(GRID, PRICES)
    assert "in one BYTES tensor could be text or not" in ask(model, Rows(objects(["8", "1"]).reshape(1, 2)))


@pytest.mark.parametrize("rows", [["bad"], [["bad"]], [{"review": "bad"}], Rows(objects(["bad"]).reshape(1, 1))])
def test_a_text_model_gets_the_texts_and_never_the_columns_name(rows):
    assert ask(ml.make_pipeline(ml.TfidfVectorizer(), ml.LinearRegression()).fit(["review", "bad"], [0, 10]), rows) == [
        10
    ]


def test_a_dict_vectorizer_gets_records():
    model = ml.make_pipeline(ml.DictVectorizer(), ml.LinearRegression()).fit(
        [{"a": "x", "n": 0}, {"a": "x", "n": 1}], [0, 10]
    )
    assert ask(model, [{"n": 2, "a": "x"}]) == [20]
    assert "column 'n', row 0, holds '2', which is not a number" in ask(model, [{"n": "2", "a": "x"}])


def test_a_model_trained_in_32_bits_gets_them():
    model = ml.KMeans(2, random_state=0).fit(np.array([[0], [1], [9]], np.float32))
    assert ask(model, [[8.5]]) == model.predict(np.array([[8.5]], np.float32)).tolist()


def test_a_transformer_answers_only_when_asked_to_transform():
    scaler = ml.StandardScaler().fit([[0], [2]])
    assert "no predict method; ask for the output 'transform'" in ask(scaler, [[3]])
    served = estimator_model(scaler, None, 1)
    assert served.call(served.signature.read(Rows([[3]])), ("transform",))["transform"].tolist() == [[2]]


def booster(library, values, ordered=False, **others):
    """Answers 0, 10, 20 and so on, for the categories of a column `c` in turn."""
    table = pd.DataFrame({**others, "c": pd.Categorical(values * 100, values, ordered)})
    target = np.tile(10.0 * np.arange(len(values)), 100)
    if library == "lightgbm":
        import lightgbm

        return lightgbm.train({"verbose": -1, "learning_rate": 1, "num_threads": 1}, lightgbm.Dataset(table, target), 3)
    import xgboost

    return xgboost.train({"nthread": 1, "eta": 1}, xgboost.DMatrix(table, target, enable_categorical=True), 4)


BOOSTERS = {
    "a code for a text": ("lightgbm", ["x", "y", "z"], 2, [20]),
    "a number that is a code and spells a text": ("xgboost", ["1", "2", "4+"], 2, "category '2', or the code of '4+'"),
    "a number that is only a code": ("lightgbm", ["1", "2", "4+"], 0, [0]),
    "a code for an integer": ("lightgbm", [10, 20, 30], 2, "holds 2, which is none of 10, 20, 30"),
    "a new category": ("xgboost", ["x", "y"], "z", "holds 'z', which is none of 'x', 'y'"),
    "the last of names beyond ASCII": ("xgboost", ["Köln", "München", "Zürich"], "Zürich", [20]),
}


@pytest.mark.parametrize(("library", "values", "cell", "wanted"), BOOSTERS.values(), ids=list(BOOSTERS))
def test_a_boosters_categories(library, values, cell, wanted):
    check(ask(booster(library, values), [[cell]]), wanted)


def test_lightgbm_takes_a_new_category_for_a_missing_one():
    model = booster("lightgbm", ["x", "y"])
    assert ask(model, [["z"]]) == model.predict(pd.DataFrame({"c": pd.Categorical(["z"])})).tolist()


def test_categories_that_xgboost_did_not_keep_apart_are_refused():
    import xgboost

    answer = ask(booster("xgboost", ["京都", "大阪", "東京"]), [["東京"]])
    check(answer, "could be any of" if xgboost.__version__ < "3.4" else [20])


def test_an_ordered_category_that_lightgbm_cannot_tell_from_an_integer_column():
    flags = [0, 1, 1, 0] * 50
    assert ask(booster("lightgbm", ["lo", "hi"], ordered=True, flag=flags), [[1, "hi"]]) == [10]
    assert "does not say what that means" in ask(booster("lightgbm", [1, 0], ordered=True, flag=flags), [[1, 0]])


ROW_WISE = {
    "a scaled linear model": (lambda: ml.make_pipeline(ml.StandardScaler(), ml.PCA(), ml.Ridge()), True),
    "a function of each element": (lambda: ml.make_pipeline(ml.FunctionTransformer(np.log1p), ml.Ridge()), True),
    "a forest": (lambda: ml.RandomForestClassifier(2), True),
    "a function of one's own": (
        lambda: ml.make_pipeline(ml.FunctionTransformer(lambda rows: rows - rows.mean()), ml.Ridge()),
        False,
    ),
    "a function that scales by the batch": (
        lambda: ml.make_pipeline(ml.FunctionTransformer(ml.scale), ml.Ridge()),
        False,
    ),
    "a step that iterates over the batch": (lambda: ml.make_pipeline(ml.NMF(1), ml.Ridge()), False),
    "a subclass": (lambda: ml.OwnRidge(), False),
    "a subclass deep within": (lambda: ml.VotingRegressor([("a", ml.BaggingRegressor(ml.OwnRidge(), 1))]), False),
    "random answers": (lambda: ml.DummyClassifier(strategy="uniform"), False),
}


@pytest.mark.parametrize(("model", "is_row_wise"), ROW_WISE.values(), ids=list(ROW_WISE))
def test_requests_share_a_call_only_if_every_step_is_known_to_allow_it(model, is_row_wise):
    assert estimator_model(model().fit(GRID, GRID["rooms"]), None, 1).is_row_wise == is_row_wise


def test_probabilities_of_several_targets_are_not_split_by_row():
    assert not estimator_model(ml.RandomForestClassifier(2).fit(GRID, GRID > 4), None, 1).is_row_wise
