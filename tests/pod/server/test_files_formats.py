"""Each kind of file gives the answers of the model that was saved, or the true cause and its fix."""

import gzip
import io
import json
import pickle
import re
import sys
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from serving.pod.server.files.mlflow import Declared, DeclaredColumn
from serving.pod.server.files.saved import open_model
from serving.pod.server.formats import LoadError

# The worker of that group has imported the libraries already.
pytestmark = pytest.mark.xdist_group("model_server")

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 912\n"


@pytest.fixture(scope="module")
def fitted():
    import lightgbm
    import numpy as np
    import pandas as pd
    import xgboost
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import LabelEncoder, StandardScaler

    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["größe", "b"])
    table = numbers.assign(city=pd.Categorical(["Oslo", "Köln", "Bern"] * 30))
    target = ((table.city == "Köln") | (table.b > 1)).astype(int)
    small = {"n_estimators": 3, "n_jobs": 1}
    leaves = lightgbm.LGBMClassifier(**small, verbose=-1, min_data_per_group=1, min_child_samples=2)
    return SimpleNamespace(
        numbers=numbers,
        table=table,
        target=target,
        scaler=StandardScaler().fit(numbers),
        labels=LabelEncoder().fit(["no", "yes"]),
        linear=LogisticRegression().fit(numbers, target),
        pipeline=make_pipeline(StandardScaler(), LogisticRegression()).fit(numbers, target),
        boosted_pipeline=make_pipeline(StandardScaler(), xgboost.XGBClassifier(**small)).fit(numbers, target),
        xgboost=xgboost.XGBClassifier(**small).fit(numbers, target),
        lightgbm=leaves.fit(table, target),
    )


def load(folder, files=None, preferred=""):
    for name, data in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return open_model(folder, preferred=preferred, threads=1)


def dumped(content, **options):
    import joblib

    joblib.dump(content, file := io.BytesIO(), **options)
    return file.getvalue()


def skopsed(content):
    import skops.io

    return skops.io.dumps(content)


def raw(fitted, encoding="json"):
    return bytes(fitted.xgboost.get_booster().save_raw(encoding))


def text(fitted):
    return fitted.lightgbm.booster_.model_to_string()


def onnx_model():
    """Adds 1 and 2."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, 2]) for name in "xy")
    weights = numpy_helper.from_array(np.array([1, 2], np.float32), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "add", [x], [y], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def assert_same_answers(content, original, table):
    assert content.predict_proba(table).tolist() == original.predict_proba(table).tolist()


WRITERS = {
    "pickle": ("model.pickle", pickle.dumps),
    "the oldest protocol": ("model.PKL", lambda model: pickle.dumps(model, 0)),
    "a pickle called .model": ("final.model", pickle.dumps),
    "joblib": ("model.joblib", dumped),
    **{way: ("model.pkl", lambda m, way=way: dumped(m, compress=way)) for way in ("zlib", "gzip", "bz2", "xz", "lzma")},
    "skops": ("model.skops", skopsed),
}


@pytest.mark.parametrize(("name", "write"), WRITERS.values(), ids=list(WRITERS))
def test_saved_objects(tmp_path, fitted, name, write):
    model = load(tmp_path, {name: write(fitted.boosted_pipeline), "requirements.txt": b"xgboost"})
    assert (model.path, model.note, model.declared) == (tmp_path / name, "", None)
    assert_same_answers(model.content, fitted.boosted_pipeline, fitted.numbers)


def test_a_pickled_booster_needs_no_joblib(tmp_path, fitted, monkeypatch):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(fitted.xgboost.get_booster()))
    for name in ("joblib", "joblib.numpy_pickle", "sklearn"):
        monkeypatch.setitem(sys.modules, name, None)
    assert bytes(load(tmp_path).content.save_raw("json")) == raw(fitted)


XGBOOST_FILES = {
    "UBJSON as .xgb": ("model.xgb", lambda f: raw(f, "ubj")),
    "UBJSON as .model": ("0001.model", lambda f: raw(f, "ubj")),
    "JSON as .bst": ("model.bst", raw),
    "a byte order mark": ("model.json", lambda f: b"\xef\xbb\xbf" + raw(f)),
    "UTF-16": ("model.json", lambda f: raw(f).decode().encode("utf-16")),
    "pretty, with escapes": ("model.json", lambda f: json.dumps(json.loads(raw(f)), indent=4).encode()),
    "CRLF and another order": (
        "model.json",
        lambda f: (
            json.dumps(dict(reversed(json.loads(raw(f)).items())), indent="\t", ensure_ascii=False)
            .replace("\n", "\r\n")
            .encode()
        ),
    ),
}


@pytest.mark.parametrize(("name", "write"), XGBOOST_FILES.values(), ids=list(XGBOOST_FILES))
def test_xgboost_files(tmp_path, fitted, name, write):
    config = fitted.xgboost.get_booster().save_config().encode()
    booster = load(tmp_path, {name: write(fitted), "config.json": config}).content
    assert booster.feature_names == ["größe", "b"]
    assert (
        booster.inplace_predict(fitted.numbers).tolist() == fitted.xgboost.predict_proba(fitted.numbers)[:, 1].tolist()
    )


LIGHTGBM_FILES = {
    "as .lgb": ("model.lgb", str.encode),
    "as .model": ("lgbm.model", str.encode),
    "a byte order mark": ("model.txt", lambda saved: saved.encode("utf-8-sig")),
    "CRLF": ("model.txt", lambda saved: saved.replace("\n", "\r\n").encode()),
    "UTF-16": ("model.bst", lambda saved: saved.encode("utf-16")),
    "spaces at the ends of lines": ("model.txt", lambda saved: saved.replace("\n", " \n").encode()),
    "blank lines around": ("model.txt", lambda saved: f"\n{saved}\n\n\n".encode()),
}


@pytest.mark.parametrize(("name", "encode"), LIGHTGBM_FILES.values(), ids=list(LIGHTGBM_FILES))
def test_lightgbm_files(tmp_path, fitted, name, encode):
    booster = load(tmp_path, {name: encode(text(fitted))}).content
    assert booster.pandas_categorical == [["Bern", "Köln", "Oslo"]]
    answers = booster.predict(fitted.table, num_threads=1)
    assert answers.tolist() == fitted.lightgbm.predict_proba(fitted.table)[:, 1].tolist()


@pytest.mark.parametrize("is_volume", [False, True])
def test_onnx_with_external_data(tmp_path, is_volume):
    import onnx

    (folder := tmp_path / "..data" if is_volume else tmp_path).mkdir(exist_ok=True)
    onnx.save(onnx_model(), folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for name in ("model.onnx", "weights") if is_volume else ():
        (tmp_path / name).symlink_to(f"..data/{name}")
    assert load(tmp_path).content.run(None, {"x": [[1, 1]]})[0].tolist() == [[2, 3]]

    (folder / "weights").unlink()
    with pytest.raises(LoadError, match="Its weights are in a file of their own"):
        load(tmp_path)


def test_skops_trusts_the_libraries_types(tmp_path, fitted):
    import numpy as np
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
    from sklearn.feature_selection import SelectKBest
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

    columns = make_column_transformer((OneHotEncoder(), ["city"]), (FunctionTransformer(np.tanh), ["b"]))
    voters = [("a", RandomForestClassifier(2)), ("b", HistGradientBoostingClassifier(max_iter=1))]
    pipeline = make_pipeline(columns, SelectKBest(k=3), VotingClassifier(voters, voting="soft"))
    for model in (pipeline.fit(fitted.table, fitted.target), fitted.lightgbm):
        assert_same_answers(load(tmp_path, {"model.skops": skopsed(model)}).content, model, fitted.table)


@pytest.mark.parametrize("name", ["os.getcwd", "pandas.read_pickle", "numpy.load", "numpy.memmap"])
def test_skops_trusts_nothing_else(tmp_path, name):
    import pkgutil

    from sklearn.preprocessing import FunctionTransformer

    with pytest.raises(LoadError, match=f"Untrusted types .*{name.partition('.')[2]}.* Wrap the others in a module"):
        load(tmp_path, {"model.skops": skopsed(FunctionTransformer(pkgutil.resolve_name(name)))})


@pytest.mark.parametrize("name", ["pickle", "joblib", "zlib", "skops"])
def test_another_version_of_scikit_learn_is_noted(tmp_path, fitted, monkeypatch, name):
    import sklearn.base

    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "0.23.2")
        files = {WRITERS[name][0]: WRITERS[name][1](fitted.linear)}
    with pytest.warns(UserWarning, match="0.23.2"):
        note = load(tmp_path, files).note
    assert note.startswith(f"It was saved by scikit-learn 0.23.2, and this server has {sklearn.__version__}: save it")


def test_another_version_is_named_when_loading_fails(tmp_path, fitted):
    import sklearn

    old = dumped(fitted.linear).replace(sklearn.__version__.encode(), b"0.9.9".ljust(len(sklearn.__version__), b"9"))
    with pytest.raises(LoadError, match=r"cannot read model.pkl: ModuleNotFoundError.* saved by scikit-learn 0\.9\.9"):
        load(tmp_path, {"model.pkl": old.replace(b"._logistic", b".logistic_")})


def test_another_version_of_xgboost_is_noted(tmp_path, fitted):
    saved = json.dumps(json.loads(raw(fitted)) | {"version": [3, 0, 99]}, indent=2).encode()
    assert load(tmp_path, {"model.json": saved}).note.startswith("It was saved by XGBoost 3.0.99, and this server has")


WHOLE = {
    "model.pkl": lambda f: pickle.dumps(f.pipeline),
    "model.joblib": lambda f: dumped(f.pipeline),
    "zlib.joblib": lambda f: dumped(f.pipeline, compress=3),
    "gzip.joblib": lambda f: dumped(f.pipeline, compress="gzip"),
    "model.skops": lambda f: skopsed(f.pipeline),
    "model.json": raw,
    "model.ubj": lambda f: raw(f, "ubj"),
    "model.txt": lambda f: text(f).encode(),
    "model.onnx": lambda f: onnx_model().SerializeToString(),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_that_is_cut_off(tmp_path, fitted, name):
    whole = WHOLE[name](fitted)
    for size in [*range(30, len(whole) - 20, len(whole) // 23), len(whole) - 20]:
        with pytest.raises(LoadError, match=r"is cut off.* Save or upload it again"):
            load(tmp_path, {name: whole[:size]})


def archive(kind):
    file = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(file, "w") as zipped:
            zipped.writestr("model.pkl", "x")
    else:
        with tarfile.open(fileobj=file, mode="w") as tarred:
            tarred.addfile(tarfile.TarInfo("model.pkl"))
    return file.getvalue()


MISTAKES = {
    **{f"a pointer as {name}": (name, LFS_POINTER, f"{name} is a Git LFS pointer") for name in WHOLE},
    "empty": ("model.ubj", b"", "model.ubj is empty"),
    "a sign-in page": ("model.joblib", b"\n<!DOCTYPE html><html>", "model.joblib is a web page"),
    "a bucket's refusal": ("model.onnx", b'<?xml version="1.0"?><Error>', "model.onnx is a web page"),
    "a zip": ("model.zip", archive("zip"), "model.zip is an archive"),
    "a zip by another name": ("model.pkl", archive("zip"), "model.pkl is an archive"),
    "a tarball by another name": ("model.pkl", gzip.compress(archive("tar")), "model.pkl is an archive"),
    "a dump of trees": ("model.json", b'[\n  { "nodeid": 0', "Save it with save_model"),
    "text": ("model.joblib", b"not a pickle", "cannot read model.joblib"),
    "text as LightGBM": ("model.lgb", b"hello", "model.lgb is not a LightGBM model"),
    "text as XGBoost": ("model.bst", b"hello, world", "cannot read model.bst"),
    "no model": ("model.pkl", pickle.dumps(b""), "it holds a bytes, which has no predict method"),
}


@pytest.mark.parametrize(("name", "data", "cause"), MISTAKES.values(), ids=list(MISTAKES))
def test_a_file_that_is_not_a_model(tmp_path, name, data, cause):
    with pytest.raises(LoadError, match=re.escape(cause)):
        load(tmp_path, {name: data})


def files_of(fitted, names):
    from sklearn.pipeline import make_pipeline

    writers = {
        "model.pkl": lambda: dumped(fitted.linear),
        "other.pkl": lambda: dumped(fitted.pipeline),
        "model.skops": lambda: skopsed(fitted.linear),
        "model.json": lambda: raw(fitted),
        "model.txt": lambda: text(fitted).encode(),
        "model.onnx": lambda: onnx_model().SerializeToString(),
        "wrapper.pkl": lambda: dumped(fitted.xgboost),
        "pipeline.pkl": lambda: dumped(fitted.boosted_pipeline),
        "scaler.pkl": lambda: dumped(fitted.scaler),
        "std.sav": lambda: dumped(fitted.scaler),
        "sc.gz": lambda: dumped(fitted.scaler, compress="gzip"),
        "scaler_notes.bin": lambda: b"\0\1",
        "sc.skops": lambda: skopsed(fitted.scaler),
        "steps.pkl": lambda: dumped(make_pipeline(fitted.scaler), compress=3),
        "my_scaler.pkl": lambda: dumped({"mean": fitted.scaler.mean_}),
        "label_encoder.pkl": lambda: dumped(fitted.labels),
        "columns.pkl": lambda: pickle.dumps(["größe", "b"]),
        "train.pkl": lambda: dumped(fitted.table),
        "tokenizer.model": lambda: b"\n\x0e\n\x05<unk>",
        "dict.pkl": lambda: dumped({"model": fitted.linear, "scaler": fitted.scaler}),
        "tuple.pkl": lambda: dumped((fitted.linear, ["größe", "b"])),
    }
    return {name: writers[name.rpartition("/")[2]]() for name in names.split()}


CHOSEN = {
    "columns, labels and data": ("model.pkl columns.pkl label_encoder.pkl train.pkl", "", "model.pkl"),
    "a booster and its labels": ("model.json label_encoder.pkl columns.pkl", "sklearn", "model.json"),
    "a file that is no pickle": ("model.pkl scaler_notes.bin", "", "model.pkl"),
    "a tokenizer": ("model.skops tokenizer.model", "", "model.skops"),
    "two formats, XGBoost preferred": ("model.json wrapper.pkl", "xgboost", "model.json"),
    "two formats, scikit-learn preferred": ("model.json wrapper.pkl", "sklearn", "wrapper.pkl"),
    "a pipeline and its export": ("model.onnx pipeline.pkl", "onnx", "model.onnx"),
    "a booster and a baseline": ("model.json other.pkl", "xgboost", "model.json"),
    "a pickle before skops": ("model.pkl model.skops", "", "model.pkl"),
    "a lone transformer": ("scaler.pkl", "", "scaler.pkl"),
}


@pytest.mark.parametrize(("names", "preferred", "chosen"), CHOSEN.values(), ids=list(CHOSEN))
def test_the_model_among_other_files(tmp_path, fitted, names, preferred, chosen):
    assert load(tmp_path, files_of(fitted, names), preferred).path == tmp_path / chosen


NEEDS = "is preprocessing that {} probably needs: without it, the answers would be wrong. Save both in one scikit-learn"
REFUSED = {
    "a scaler": ("model.pkl scaler.pkl", "sklearn", "scaler.pkl " + NEEDS.format("model.pkl")),
    "a scaler for XGBoost": ("model.json scaler.pkl", "xgboost", "scaler.pkl " + NEEDS.format("model.json")),
    "a scaler in skops": ("model.txt sc.skops", "lightgbm", "sc.skops " + NEEDS.format("model.txt")),
    "a pipeline of transformers": ("model.onnx steps.pkl", "onnx", "steps.pkl " + NEEDS.format("model.onnx")),
    "a scaler of plain arrays": ("model.pkl my_scaler.pkl", "", "my_scaler.pkl " + NEEDS.format("model.pkl")),
    "a scaler with another suffix": ("model.pkl std.sav sc.gz", "", "sc.gz, std.sav " + NEEDS.format("model.pkl")),
    "a scaler above": ("1/model.pkl scaler.pkl", "", "scaler.pkl " + NEEDS.format("1/model.pkl")),
    "a scaler next door": ("a/model.pkl b/scaler.pkl", "", "b/scaler.pkl " + NEEDS.format("a/model.pkl")),
    "a booster out of its pipeline": ("model.json pipeline.pkl", "xgboost", "Serve pipeline.pkl alone"),
    "two formats": ("model.pkl model.onnx", "", "choose with --framework or modelFormat (onnx or sklearn)"),
    "two models": ("model.pkl other.pkl", "sklearn", "several model files (model.pkl, other.pkl). If one prepares"),
    "a dict": ("dict.pkl", "", "a StandardScaler at ['scaler']. The model probably needs that preprocessing"),
    "a tuple": ("tuple.pkl", "", "a LogisticRegression at [0]: save the model by itself"),
    "a table": ("train.pkl", "", "it holds a DataFrame, which has no predict method"),
}


@pytest.mark.parametrize(("names", "preferred", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_files_that_leave_the_answer_in_doubt(tmp_path, fitted, names, preferred, cause):
    with pytest.raises(LoadError, match=re.escape(cause)):
        load(tmp_path, files_of(fitted, names), preferred)


def test_a_pipeline_whose_last_step_is_out_of_sight_is_still_a_model(tmp_path, fitted, monkeypatch):
    from sklearn.pipeline import Pipeline

    from serving.pod.server.files import roles

    labels = files_of(fitted, "label_encoder.pkl")
    foreign = Pipeline([("scale", fitted.scaler), ("own", SimpleNamespace(predict=len))])
    assert load(tmp_path, labels | {"a.pkl": dumped(foreign)}).path.name == "a.pkl"

    saved = dumped(fitted.pipeline)
    monkeypatch.setattr(roles, "_SAMPLE_BYTES", saved.index(b"sklearn.linear_model"))
    assert load(tmp_path, {"a.pkl": saved}).path.name == "a.pkl"


def test_files_beside_the_model_are_never_run(tmp_path, fitted):
    creates_a_folder = b"cos\nmkdir\n(V" + bytes(tmp_path / "ran") + b"\ntR."
    assert load(tmp_path, {"model.json": raw(fitted), "x.pkl": creates_a_folder}, "xgboost").path.name == "model.json"
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    import mlflow

    return mlflow


XGBOOST_TYPES = ["xgboost.core.Booster", "xgboost.sklearn.XGBClassifier"]
LIGHTGBM_TYPES = ["collections.OrderedDict", "lightgbm.basic.Booster", "lightgbm.sklearn.LGBMClassifier"]
FLAVORS = {
    "pickle": ("sklearn", "pipeline", {"serialization_format": "pickle"}),
    "cloudpickle": ("sklearn", "xgboost", {"serialization_format": "cloudpickle"}),
    "skops": ("sklearn", "xgboost", {"serialization_format": "skops", "skops_trusted_types": XGBOOST_TYPES}),
    **{f"XGBoost's {way}": ("xgboost", "xgboost", {"model_format": way}) for way in ("xgb", "ubj", "json")},
    "LightGBM pickled": ("lightgbm", "lightgbm", {"serialization_format": "cloudpickle"}),
    "LightGBM in skops": (
        "lightgbm",
        "lightgbm",
        {"serialization_format": "skops", "skops_trusted_types": LIGHTGBM_TYPES},
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("flavor", "name", "options"), FLAVORS.values(), ids=list(FLAVORS))
def test_mlflow_estimators(tmp_path, fitted, mlflow, flavor, name, options):
    original = getattr(fitted, name)
    getattr(mlflow, flavor).save_model(original, tmp_path / "artifacts", pip_requirements=[], **options)
    (tmp_path / "artifacts/input_example.json").write_text('{"learner": {"age": 9}}')
    model = load(tmp_path, preferred="onnx")
    assert model.declared == Declared((), None, "predict")
    assert_same_answers(model.content, original, fitted.table if name == "lightgbm" else fitted.numbers)


def test_mlflow_boosters_and_onnx(tmp_path, fitted, mlflow):
    mlflow.xgboost.save_model(fitted.xgboost.get_booster(), tmp_path / "x", pip_requirements=[])
    mlflow.lightgbm.save_model(fitted.lightgbm.booster_, tmp_path / "l", pip_requirements=[])
    mlflow.onnx.save_model(onnx_model(), tmp_path / "o", pip_requirements=[])
    trees, leaves, graph = (load(tmp_path / name) for name in "xlo")

    assert {trees.declared, leaves.declared, graph.declared} == {Declared((), None, None)}
    assert bytes(trees.content.save_raw("json")) == raw(fitted)
    assert leaves.content.predict(fitted.table).tolist() == fitted.lightgbm.booster_.predict(fitted.table).tolist()
    assert graph.content.run(None, {"x": [[1, 1]]})[0].tolist() == [[2, 3]]


def test_mlflow_signatures(tmp_path, fitted, mlflow):
    import numpy as np
    from mlflow.types import ColSpec, Schema, TensorSpec
    from mlflow.types.schema import Array, DataType

    def declared(name, *specs):
        options = {"signature": mlflow.models.ModelSignature(Schema(list(specs))), "pyfunc_predict_fn": "predict_proba"}
        mlflow.sklearn.save_model(fitted.linear, tmp_path / name, pip_requirements=[], **options)
        return load(tmp_path / name).declared

    specs = ColSpec("double", "größe: cm"), ColSpec("string", "b", required=False), ColSpec(Array(DataType.long), "c")
    columns = ("größe: cm", "double"), ("b", "string"), ("c", "other")
    assert declared("named", *specs) == Declared(tuple(DeclaredColumn(*c) for c in columns), None, "predict_proba")
    assert declared("unnamed", ColSpec("long")).columns == (DeclaredColumn(None, "long"),)
    assert declared("tensor", TensorSpec(np.dtype("float32"), (-1, 2))) == Declared((), "float32", "predict_proba")


DESCRIPTIONS = {
    "pure pyfunc": ("flavors: {python_function: {python_model: a.pkl}}", r"python_function \(pyfunc\), .* MLServer"),
    "another flavor": ("flavors: {python_function: {}, pytorch: {}}", "the flavor pytorch, .* MLServer"),
    "a path that climbs": ("flavors: {sklearn: {pickled_model: ../a.pkl}}", "names ../a.pkl, which is outside"),
    "an absolute path": ("flavors: {sklearn: {pickled_model: a.bin, code: /usr}}", "names /usr, which is outside"),
    "a missing file": ("flavors: {xgboost: {data: model.ubj}}", "names model.ubj, which is not in .* whole folder"),
    "not YAML": ("flavors: [", "is not as MLflow writes it"),
    "a pointer": (LFS_POINTER.decode(), "MLmodel is a Git LFS pointer"),
}


@pytest.mark.parametrize(("description", "cause"), DESCRIPTIONS.values(), ids=list(DESCRIPTIONS))
def test_mlflow_folders_that_cannot_be_served(tmp_path, description, cause):
    with pytest.raises(LoadError, match=cause):
        load(tmp_path, {"MLmodel": description.encode(), "a.bin": b"x"})


def test_an_mlflow_2_folder_with_code(tmp_path):
    description = """\
flavors:
  python_function: {loader_module: mlflow.sklearn, model_path: model.pkl}
  sklearn: {code: src, pickled_model: model.pkl, serialization_format: cloudpickle}
signature:
  inputs: '[{"type": "long", "name": "a", "optional": true}]'
"""
    files = {
        "MLmodel": description.replace("\n", "\r\n").encode("utf-8-sig"),
        "model.pkl": b"cfeatures\nModel\n)R.",
        "src/features.py": b"class Model:\n  predict = staticmethod(len)",
    }
    model = load(tmp_path, files)
    assert (model.content.predict("ab"), model.declared.columns) == (2, (DeclaredColumn("a", "long"),))
    model.release()
