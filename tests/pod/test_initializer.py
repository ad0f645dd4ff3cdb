import functools
import http.server
import io
import json
import os
import subprocess
import sys
import tarfile
import threading

import pytest

from serving.redaction import redact

TOKEN = "Bearer open-sesame"
KEY = bytes(range(32))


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


class Files(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/private") and self.headers["Authorization"] != TOKEN:
            self.send_error(403)
        elif self.path.startswith("/bucket"):
            self.answer_as_s3()
        else:
            super().do_GET()

    def do_HEAD(self):
        self.answer_as_s3()

    def answer_as_s3(self):
        """A bucket with a key that real servers would not store as it is."""
        body = b"<ListBucketResult><Contents><Key>iris/../escaped</Key><Size>1</Size></Contents></ListBucketResult>"
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    folder.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_each_source_lands_in_its_own_folder(tmp_path, site):
    folder, url = site
    (folder / "private.joblib").write_bytes(b"weights")
    with tarfile.open(folder / "vocab.tar", "w") as archive:
        member = tarfile.TarInfo("en/words.txt")
        member.size = 5
        archive.addfile(member, io.BytesIO(b"hello"))
    (tmp_path / "local").mkdir()
    (tmp_path / "local/adapter.bin").write_bytes(b"adapter")

    result = initialize(
        tmp_path,
        *(f"{url}/private.joblib", "out/model", f"{url}/vocab.tar", "out/vocab", "local", "out/adapter"),
        **{"127.0.0.1-headers": json.dumps({"Authorization": TOKEN})},
    )

    assert (result.returncode, result.message) == (0, None), result.stderr
    out = tmp_path / "out"
    assert {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()} == {
        "model/private.joblib": b"weights",
        "vocab/en/words.txt": b"hello",
        "adapter/adapter.bin": b"adapter",
    }


def test_a_confidential_model_is_decrypted_with_the_key_service(tmp_path, site):
    from jwcrypto import jwe, jwk

    folder, url = site
    (folder / "cdh/resource/models/key").mkdir(parents=True)
    (folder / "cdh/resource/models/key/iris").write_bytes(KEY)
    token = jwe.JWE(b"weights", json.dumps({"alg": "A256KW", "enc": "A256GCM"}))
    token.add_recipient(jwk.JWK(kty="oct", k=jwk.base64url_encode(KEY)))
    (folder / "model.joblib.jwe").write_text(token.serialize(compact=True))

    settings = {"CONFIDENTIAL_ENABLED": "true", "CONFIDENTIAL_RESOURCE_ID": "kbs:///models/key/iris", "CDH_ADDR": url}
    result = initialize(tmp_path, f"{url}/model.joblib.jwe", "out", **settings)

    assert result.returncode == 0, result.stderr
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == {"model.joblib": b"weights"}


def test_a_failure_leaves_the_downloaders_message_without_secrets(tmp_path, site):
    _, url = site
    signed = url.replace("//", "//ada:hunter22@") + "/missing.joblib?sig=s3cr3t"

    result = initialize(tmp_path, signed, "out")

    assert result.returncode == 1
    assert result.message.startswith(f"Cannot download http://[hidden]@{url.removeprefix('http://')}/missing.joblib")
    assert "HTTP resource not found" in result.message
    assert result.stderr.splitlines()[-1] == result.message
    assert not [word for word in ("hunter22", "s3cr3t", "Traceback") if word in result.stderr]


def test_an_objects_key_cannot_lead_out_of_the_destination(tmp_path, site):
    settings = {"AWS_ENDPOINT_URL": site[1], "awsAnonymousCredential": "true", "AWS_EC2_METADATA_DISABLED": "true"}
    result = initialize(tmp_path, "s3://bucket/iris", "out", HOME=str(tmp_path), **settings)
    assert "would land outside out" in result.message
    assert not list(tmp_path.glob("escaped*"))


FAILURES = {
    "an odd number of arguments": (["s3://models/iris"], "usage: salver storage-initializer SOURCE DESTINATION"),
    "a missing folder": (["file:///no/such/model", "out"], "file:///no/such/model does not exist"),
    "an unknown scheme": (["ftp://models", "out"], "Cannot recognize storage type"),
}


@pytest.mark.parametrize(("arguments", "cause"), FAILURES.values(), ids=list(FAILURES))
def test_failures_say_why(tmp_path, arguments, cause):
    result = initialize(tmp_path, *arguments)
    assert result.returncode == 1
    assert cause in result.message


REDACTIONS = {
    "a variable": ({"AWS_SECRET_ACCESS_KEY": "abc123"}, "bad key abc123.", "bad key [hidden]."),
    "a header": ({"host-headers": '{"X-Key": "abc123"}'}, "header 'abc123'", "header '[hidden]'"),
    "a storage entry": (
        {"STORAGE_CONFIG": '{"bucket": "models", "secret_access_key": "abc123"}'},
        "models abc123",
        "models [hidden]",
    ),
    "a query without its host": ({}, "with url: /m.bin?sv=1&sig=x (Caused", "with url: /m.bin?[hidden] (Caused"),
    "not a question": ({"HDFS_SECRET_DIR": "/var/hdfs"}, "is /var/hdfs there? No", "is /var/hdfs there? No"),
}


@pytest.mark.parametrize(("environment", "text", "shown"), REDACTIONS.values(), ids=list(REDACTIONS))
def test_redaction(environment, text, shown):
    assert redact(text, environment) == shown
