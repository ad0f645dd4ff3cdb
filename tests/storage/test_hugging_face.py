"""Downloads from the Hugging Face Hub."""

import json

import pytest

from serving.storage.destination import download_all

pytestmark = pytest.mark.language_model


def test_the_chosen_files_of_a_revision(tmp_path, variables):
    variables(STORAGE_ALLOW_PATTERNS="config.json,1_Pooling")
    download_all([("hf://sentence-transformers/all-MiniLM-L6-v2:main", tmp_path)])
    assert sorted(path.name for path in tmp_path.iterdir()) == [".cache", "1_Pooling", "config.json"]
    assert json.loads((tmp_path / "1_Pooling/config.json").read_text())["word_embedding_dimension"] == 384
