"""Which models a folder holds, and under which names."""

import pickle
import re
from pathlib import Path

import pytest

from serving.pod.server.files import search
from serving.pod.server.files.folders import Contents, models_in
from serving.pod.server.files.saved import open_model
from serving.pod.server.formats import LoadError

# The worker of that group has imported the libraries already.
pytestmark = pytest.mark.xdist_group("model_server")

MARKER = "SUCCESS." + "0" * 64


def lay_out(root: Path, layout: str) -> Path:
    """Each model.pkl predicts its own path."""
    from sklearn.dummy import DummyClassifier

    for name in layout.split():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir()
        elif path.name == "model.pkl":
            path.write_bytes(pickle.dumps(DummyClassifier().fit([[0]], [name])))
        else:
            path.write_bytes(pickle.dumps(["a"]) if name.endswith(".pkl") else b"text")
    return root


def served(location: Path) -> str:
    return open_model(location, preferred="", threads=1).content.predict([[0]])[0]


def contents(root: Path, required: dict[str, str], optional: dict[str, str]) -> Contents:
    return Contents(*({name: root / path for name, path in names.items()} for names in (required, optional)))


ONE = {
    "a model file": ("model.pkl data/other/model.pkl", "model.pkl", ".", []),
    "numbered versions": ("2/model.pkl 10/model.pkl README.md", "10/model.pkl", ".", []),
    "a folder of another name": ("export/model.pkl", "export/model.pkl", "export", ["export"]),
    "versions in such a folder": ("export/1/model.pkl export/2/model.pkl", "export/2/model.pkl", "export", ["export"]),
    "deep": ("a/3/b/model.pkl a/2/b/model.pkl", "a/3/b/model.pkl", "a", []),
    "a README beside": ("README.md export/model.pkl", "export/model.pkl", ".", []),
    "an empty folder beside": ("logs/ export/model.pkl", "export/model.pkl", ".", ["export"]),
    "a table beside": ("data/train.pkl export/model.pkl", "export/model.pkl", ".", ["export"]),
    "columns above": ("columns.pkl 1/model.pkl", "1/model.pkl", ".", []),
    "versions beside notes": ("1/model.pkl 2/model.pkl docs/notes.md", "2/model.pkl", ".", ["2"]),
    "zipped on a Mac": (
        ".DS_Store __MACOSX/export/model.pkl export/model.pkl export/.ipynb_checkpoints/model.pkl",
        "export/model.pkl",
        "export",
        ["export"],
    ),
}


@pytest.mark.parametrize(("layout", "model", "location", "other_names"), ONE.values(), ids=list(ONE))
def test_one_model_is_served_under_the_services_name(tmp_path, layout, model, location, other_names):
    found = models_in(lay_out(tmp_path, layout), "iris", in_pod=True)
    assert found == contents(tmp_path, {"iris": location}, dict.fromkeys(other_names, location))
    assert served(found.required["iris"]) == model


NAMES = {
    "empty": ("lost+found/", "iris", {}, {}),
    "an agent's": (f"a/model.pkl a/{MARKER}", "iris", {}, {"a": "a"}),
    "a TrainedModel called 1": (f"1/model.pkl 1/{MARKER}", "iris", {}, {"1": "1"}),
    "an agent at work": (".salver-work-x/new/model.pkl a/", "iris", {}, {"a": "a"}),
    "an agent that is ready": (".salver-ready iris/model.pkl", "iris", {}, {"iris": "iris"}),
    "no name given": ("a/model.pkl", None, {}, {"a": "a"}),
    "no name for a lone model": ("1/model.pkl", None, {"model": "."}, {}),
    "a folder of its name": ("iris/model.pkl b/model.pkl", "iris", {"iris": "iris"}, {"b": "b"}),
    "files, but no model": ("weights.pt", "iris", {"iris": "."}, {}),
}


@pytest.mark.parametrize(("layout", "own_name", "required", "optional"), NAMES.values(), ids=list(NAMES))
def test_the_folder_tells_one_model_from_many(tmp_path, layout, own_name, required, optional):
    found = models_in(lay_out(tmp_path, layout), own_name, in_pod=True)
    assert found == contents(tmp_path, required, optional)


UNCLEAR = {
    "several": ("a/model.pkl b/1/model.pkl", "holds several models, in a, b/1, and none of its folders is called iris"),
    "a version and a name": ("1/model.pkl b/model.pkl", "holds several models, in 1, b,"),
    "none": ("a/weights.h5 b/", "holds only a/weights.h5. A model is a file ending in"),
    "an archive": ("a/model.tar.gz", "model.tar.gz is an archive or a compressed file. Extract it"),
    "an empty last version": ("a/1/model.pkl a/2/", "Only the highest version counts"),
    "too deep": ("a/b/c/d/e/f/g/h/i/model.pkl", "Folders more than 8 deep were not searched"),
}


@pytest.mark.parametrize(("layout", "cause"), UNCLEAR.values(), ids=list(UNCLEAR))
def test_an_unclear_folder_stops_a_pod_and_is_many_elsewhere(tmp_path, layout, cause):
    with pytest.raises(LoadError, match=re.escape(cause)):
        models_in(lay_out(tmp_path, layout), "iris", in_pod=True)
    many = {path.name: path for path in tmp_path.iterdir()}
    assert models_in(tmp_path, "iris", in_pod=False) == Contents({}, many)


def test_links_that_loop_or_repeat_find_the_model_once(tmp_path):
    lay_out(tmp_path, "a/real/model.pkl")
    for name, target in {"a/back": "..", "a/latest": "real", "a/self": "self", "a/gone": "nowhere"}.items():
        (tmp_path / name).symlink_to(target)
    assert served(tmp_path) == "a/real/model.pkl"


@pytest.mark.parametrize("name", ["model.pkl", "export/model.pkl"])
def test_a_kubernetes_volume(tmp_path, name):
    lay_out(tmp_path / "..2026_01_01", name)
    (tmp_path / "..data").symlink_to("..2026_01_01")
    (tmp_path / Path(name).parts[0]).symlink_to(f"..data/{Path(name).parts[0]}")
    assert served(models_in(tmp_path, "iris", in_pod=True).required["iris"]) == name


def test_the_search_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "MAX_ENTRIES", 3)
    with pytest.raises(LoadError, match="has over 3 files and folders to search"):
        served(lay_out(tmp_path, "a/1.png a/2.png a/3.png b/model.pkl"))
