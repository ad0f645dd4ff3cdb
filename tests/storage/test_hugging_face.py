"""Downloads from the Hugging Face Hub."""

import json
import re
import subprocess
import sys

import pytest

from serving.storage.destination import download_all

LISTING = json.dumps(
    {"id": "org/model", "sha": "a" * 40, "siblings": [{"rfilename": "config"}, {"rfilename": "weights"}]}
)
FAILURES = {
    "a missing token": (lambda seen: (401, {}, b""), "401"),
    "a Hub that fails halfway": (
        lambda seen: (200, {}, LISTING.encode()) if seen.path == "/api/models/org/model" else (403, {}, b""),
        "weights|403",
    ),
}


@pytest.mark.parametrize(("answer", "cause"), FAILURES.values(), ids=list(FAILURES))
def test_what_an_earlier_attempt_left_is_not_taken_for_the_model(site, tmp_path, answer, cause):
    (tmp_path / "config").touch()
    env = {"HF_ENDPOINT": site(answer).url, "HF_HOME": str(tmp_path / ".home")}
    command = [sys.executable, "-m", "salver", "storage-initializer", "hf://org/model", tmp_path]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(cause, result.stderr.splitlines()[-1])


def test_a_hub_that_falls_silent_times_out(file_server, tmp_path):
    file_server.hold(file_server.put("api/models/org/model", b""))
    env = {"HF_ENDPOINT": file_server.url, "HF_HOME": str(tmp_path / ".home")}
    program = "from serving.storage import job; job.READ_SECONDS = 0.01; from salver.__main__ import main; main()"
    command = [sys.executable, "-c", program, "storage-initializer", "hf://org/model", tmp_path]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=20)
    assert result.stderr.splitlines()[-1].endswith("timed out")


@pytest.mark.language_model
def test_the_chosen_files_of_a_revision(tmp_path, variables):
    variables(STORAGE_ALLOW_PATTERNS="config.json,1_Pooling")
    download_all([("hf://sentence-transformers/all-MiniLM-L6-v2:main", tmp_path)])
    assert sorted(path.name for path in tmp_path.iterdir()) == [".cache", "1_Pooling", "config.json"]
    assert json.loads((tmp_path / "1_Pooling/config.json").read_text())["word_embedding_dimension"] == 384
