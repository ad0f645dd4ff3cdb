"""A pod loads the version of a model that was applied, whatever has been saved over it since."""

from pathlib import Path

from salver.files.documents import parse_documents
from salver.files.sources import Source
from salver.files.writing import to_yaml
from salver.local.home import FORMAT, Settings
from salver.local.local_paths import fingerprint, localize, model_versions
from salver.local.model_copies import VERSION_ANNOTATION, ModelCopies
from tests.harness.tiny_models import tiny_service


def test_a_copy_outlasts_the_next_save(tmp_path):
    copies, model = ModelCopies(tmp_path / "copies"), tmp_path / "model"
    for name in ("weights", "code/.settings", "code/__pycache__/a.pyc", ".git/HEAD"):
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_text("old")
    (model / "linked").symlink_to("weights")
    copies.keep("v1", [model])
    (model / "weights").write_text("new")

    copy = Path(copies.uri_of("v1", f"file://{model}").removeprefix("file://"))
    files = {str(path.relative_to(copy)): path.read_text() for path in copy.rglob("*") if path.is_file()}
    assert files == {"weights": "old", "linked": "old", "code/.settings": "old"}

    copies.discard(copies.versions())
    assert copies.uri_of("v1", f"file://{model}") == f"file://{model}"


def test_a_large_model_is_loaded_from_where_it_is(tmp_path):
    with (model := tmp_path / "model.gguf").open("wb") as sparse:
        sparse.truncate((512 << 20) + 1)
    (copies := ModelCopies(tmp_path / "copies")).keep("v1", [model])

    assert copies.uri_of("v1", f"file://{model}") == f"file://{model}"


def test_the_version_in_an_exported_manifest_gives_way(tmp_path):
    service = tiny_service("app", "new", tmp_path)
    service["spec"]["predictor"]["annotations"] = {VERSION_ANNOTATION: "exported"}
    (document,) = parse_documents(Source("app.yaml", to_yaml([service])))

    applied = localize(document, Settings(FORMAT, id="test", signing_key="key"), None).object

    assert model_versions(applied) == {fingerprint([tmp_path]): [tmp_path]}
