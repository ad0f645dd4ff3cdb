"""A model's own modules."""

import gc
import importlib
import pickle
import random
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from serving.pod.server.files.saved import open_model
from serving.pod.server.formats import LoadError

# The worker of that group has imported the libraries already.
pytestmark = pytest.mark.xdist_group("model_server")

FEATURES = """
import helpers.numbers
from helpers import numbers as same

class Model:
    def __init__(self):
        self.fitted = True

    def predict(self, rows):
        import importlib
        import late
        from random import OFFSET
        assert helpers.numbers is same and importlib.import_module("late") is late
        return [row * same.FACTOR + late.LATE + OFFSET for row in rows]
"""


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def code(factor: int) -> dict[str, str]:
    return {
        "features.py": FEATURES,
        "helpers/__init__.py": "",
        "helpers/numbers.py": "from .deep.base import FACTOR",
        "helpers/deep/base.py": f"FACTOR = {factor}",
        "late.py": f"LATE = {factor * 10}",
        "random.py": f"OFFSET = {factor * 100}",
        "sklearn.py": "raise SystemExit('the training script ran')",
    }


@contextmanager
def training(folder: Path):
    """The folder's modules are importable, as they are for a script in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.syspath_prepend(folder)
        yield importlib.import_module("features")
    for name in list(sys.modules):
        if name.partition(".")[0] in ("features", "helpers"):
            del sys.modules[name]


def save(folder: Path, factor: int, serializer: str = "pickle", under: str = ".") -> Path:
    library = importlib.import_module(serializer)
    with training(write(folder / under, code(factor))) as features:
        model = features.Model()
        model.generator = random.Random(1) if serializer != "skops.io" else None
        if serializer == "joblib":
            import numpy as np

            model.parts = np.array([features.Model()])
        with (folder / ("model.skops" if serializer == "skops.io" else "model.pkl")).open("wb") as file:
            library.dump(model, file)
    return folder


@pytest.fixture
def load():
    opened = []

    def load(folder):
        opened.append(model := open_model(folder, preferred="", threads=1))
        return model

    yield load
    for model in opened:
        model.release()


@pytest.mark.parametrize("under", [".", "code"])
@pytest.mark.parametrize("serializer", ["pickle", "joblib", "cloudpickle", "skops.io"])
def test_two_models_each_get_their_own_modules(tmp_path, load, serializer, under):
    folders = [save(tmp_path / str(factor), factor, serializer, under) for factor in (2, 3)]
    with ThreadPoolExecutor(2) as threads:
        models = list(threads.map(load, folders))

    assert [model.content.predict([1]) for model in models] == [[222], [333]]
    assert sys.modules["random"] is random
    assert not {"features", "helpers", "late"} & sys.modules.keys()
    assert not list(tmp_path.rglob("__pycache__"))


def test_code_that_cloudpickle_saved_by_value_imports_the_models_modules(tmp_path, load):
    import cloudpickle

    with training(write(tmp_path, code(2))) as features:
        numbers = features.same

        class Model:
            def predict(self, rows):
                import late

                return [numbers.FACTOR, late.LATE]

        (tmp_path / "model.pkl").write_bytes(cloudpickle.dumps(Model()))
    del Model
    gc.collect()  # Or cloudpickle would find the class that it has just saved.
    assert load(tmp_path).content.predict([]) == [2, 20]


def test_modules_may_lie_above_a_version(tmp_path, load):
    save(tmp_path, 2)
    (tmp_path / "1").mkdir()
    (tmp_path / "model.pkl").rename(tmp_path / "1/model.pkl")
    assert load(tmp_path).content.predict([1]) == [222]


def test_a_reload_gets_the_new_code_and_the_old_version_keeps_its_own(tmp_path, load):
    old = load(save(tmp_path / "m", 2))
    shutil.rmtree(tmp_path / "m")
    new = load(save(tmp_path / "m", 3))
    assert (old.content.predict([1]), new.content.predict([1])) == ([222], [333])


def traces():
    return [name for name in sys.modules if name.startswith("_salver")], list(sys.meta_path), list(sys.path)


def test_nothing_is_left_after_release(tmp_path):
    save(tmp_path, 2)
    before = traces()
    model = open_model(tmp_path, preferred="", threads=1)
    model.content.predict([1])
    own_class = weakref.ref(type(model.content))
    model.release()
    del model
    gc.collect()
    assert (traces(), own_class()) == (before, None)


BROKEN = {
    "no module": ({}, "needs the module features .* put it beside the model or in code/"),
    "no library": ({"features.py": "import catboost_9"}, "needs the module catboost_9 .* an image that has it"),
    "no submodule": ({"features.py": "import a.b", "a/__init__.py": ""}, r"needs the module a\.b "),
    "no class": ({"features.py": ""}, "'Model' on <module 'features'|'features' has no attribute 'Model'"),
    "bad syntax": ({"features.py": "def"}, r"SyntaxError: invalid syntax \(features.py, line 1\)"),
    "it exits": ({"features.py": "raise SystemExit(2)"}, "cannot read model.pkl: SystemExit: 2"),
}


@pytest.mark.parametrize(("files", "cause"), BROKEN.values(), ids=list(BROKEN))
def test_broken_code_is_named_and_leaves_nothing(tmp_path, files, cause):
    write(tmp_path, files | {"model.pkl": "cfeatures\nModel\n)R."})
    before = traces()
    with pytest.raises(LoadError, match=cause):
        open_model(tmp_path, preferred="", threads=1)
    assert traces() == before


@pytest.mark.parametrize(("serializer", "name"), [("pickle", "model.pkl"), ("skops.io", "model.skops")])
def test_a_function_from_the_training_script(tmp_path, monkeypatch, serializer, name):
    from sklearn.preprocessing import FunctionTransformer

    def add_ratio(table):
        return table

    add_ratio.__module__, add_ratio.__qualname__ = "__main__", "add_ratio"
    monkeypatch.setattr(sys.modules["__main__"], "add_ratio", add_ratio, raising=False)
    (tmp_path / name).write_bytes(importlib.import_module(serializer).dumps(FunctionTransformer(add_ratio)))
    with pytest.raises(LoadError, match=r"add_ratio, which was defined in the training script .* Move add_ratio to a"):
        open_model(tmp_path, preferred="", threads=1)


def test_a_folder_without_init_gives_way_to_an_installed_module(tmp_path, load):
    write(
        tmp_path,
        {"json/data.txt": "", "features.py": "import json\nclass Model:\n  predict = staticmethod(json.dumps)"},
    )
    (tmp_path / "model.pkl").write_bytes(pickle.GLOBAL + b"features\nModel\n)R.")
    assert load(tmp_path).content.predict([1]) == "[1]"


def test_one_load_at_a_time_imports(tmp_path):
    """The model's module notes whether another thread could have begun to import meanwhile."""
    source = """
from concurrent.futures import ThreadPoolExecutor
from serving.pod.server.formats import IMPORTING

with ThreadPoolExecutor(1) as other:
    was_free = other.submit(IMPORTING.acquire, blocking=False).result()

class Model:
    def predict(self):
        return was_free
"""
    write(tmp_path, {"features.py": source, "model.pkl": "cfeatures\nModel\n)R."})
    saved = open_model(tmp_path, preferred="", threads=1)
    assert saved.content.predict() is False
    saved.release()
