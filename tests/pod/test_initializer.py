import os
import subprocess
import sys

import pytest

from serving.redaction import redact
from tests.harness.agent import tar
from tests.harness.downloads import files_in


def initialize(tmp_path, *arguments, **environment):
    message = tmp_path / "termination-log"
    result = subprocess.run(
        [sys.executable, "-m", "salver", "storage-initializer", *map(str, arguments)],
        env={"PATH": os.environ["PATH"], "SALVER_TERMINATION_LOG": str(message), **environment},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    result.message = message.read_text() if message.exists() else None
    return result


def test_each_source_lands_in_its_own_folder(tmp_path, file_server):
    model, vocab = file_server.put("model.joblib", b"weights"), file_server.put("v.tgz", tar({"en/words": b"hello"}))
    (tmp_path / "local").mkdir()
    (tmp_path / "local/adapter.bin").write_bytes(b"adapter")

    result = initialize(tmp_path, vocab, "out/vocab", model, "out", "local", "out/vocab")

    assert (result.returncode, result.message) == (0, None), result.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["model.joblib", "vocab"]
    assert files_in(tmp_path / "out") == {
        "model.joblib": b"weights",
        "vocab/en/words": b"hello",
        "vocab/adapter.bin": b"adapter",
    }


def test_a_failure_leaves_its_cause_without_secrets_and_no_files(tmp_path, file_server):
    signed = file_server.url.replace("//", "//ada:hunter22@") + "/missing.joblib?sig=s3cr3t"

    result = initialize(tmp_path, file_server.put("first.bin", b"1"), "out", signed, "out")

    assert result.returncode == 1
    assert result.message == (
        f"Cannot download http://[hidden]@127.0.0.1:{file_server.port}/missing.joblib?[hidden]: "
        "the server answered 404 Not Found"
    )
    assert result.stderr.splitlines()[-1] == result.message
    assert not [word for word in ("hunter22", "s3cr3t", "Traceback") if word in result.stderr]
    assert not list((tmp_path / "out").iterdir())


def test_no_part_of_a_password_with_a_slash_is_shown(tmp_path):
    result = initialize(tmp_path, "https://ada:hunter/s3cr3t@127.0.0.1:1/m", "out")
    assert "write / as %2F" in result.message
    assert not [word for word in ("hunter", "s3cr3t") if word in result.stderr]


def test_an_empty_source_downloads_nothing(tmp_path):
    assert initialize(tmp_path, "", "out").returncode == 0
    assert not list((tmp_path / "out").iterdir())


def test_an_odd_number_of_arguments_shows_the_usage(tmp_path):
    result = initialize(tmp_path, "s3://models/iris")
    assert result.returncode == 1
    assert result.message.startswith("usage: salver storage-initializer SOURCE DESTINATION")


REDACTIONS = {
    "a variable": ({"AWS_SECRET_ACCESS_KEY": "abc123"}, "bad key abc123.", "bad key [hidden]."),
    "a header": ({"host-headers": '{"X-Key": "abc123"}'}, "header 'abc123'", "header '[hidden]'"),
    "a storage entry": (
        {"STORAGE_CONFIG": '{"bucket": "models", "secret_access_key": "abc123"}'},
        "models abc123",
        "models [hidden]",
    ),
    "a slash in a password": ({}, "at https://me:a/b@host/m now", "at https://[hidden]@host/m now"),
    "not a port and a path": ({}, "https://host:8443/m@v2", "https://host:8443/m@v2"),
    "a query without its host": ({}, "with url: /m.bin?sv=1&sig=x (Caused", "with url: /m.bin?[hidden] (Caused"),
    "not a question": ({"HDFS_SECRET_DIR": "/var/hdfs"}, "is /var/hdfs there? No", "is /var/hdfs there? No"),
}


@pytest.mark.parametrize(("environment", "text", "shown"), REDACTIONS.values(), ids=list(REDACTIONS))
def test_redaction(environment, text, shown):
    assert redact(text, environment) == shown
