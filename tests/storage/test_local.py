"""Local sources, confidential models, and what a destination holds afterwards."""

import json

import pytest
from jwcrypto import jwe, jwk

from serving.storage.destination import download_all
from serving.storage.errors import DownloadError
from serving.storage.job import Job
from tests.harness.agent import tar
from tests.harness.downloads import files_in

KEY = bytes(range(32))


@pytest.fixture
def source(tmp_path):
    def make(files):
        for name, content in files.items():
            (path := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return tmp_path / "source"

    return make


def test_a_folder_is_linked_without_its_hidden_top(fetch, source, variables):
    folder = source({"m[1].bin": b"1", "a/.keep": b"", "a/log.txt": b"2", ".git/HEAD": b"3"})
    variables(STORAGE_IGNORE_PATTERNS="*.txt")
    assert fetch(f"file://{folder}") == {"m[1].bin": b"1", "a/.keep": b""}
    assert (fetch.path / "m[1].bin").readlink() == folder / "m[1].bin"


def test_a_lone_archive_is_unpacked_and_left_where_it_is(fetch, source):
    folder = source(files := {"m.tgz": tar({"m.bin": b"1"})})
    assert fetch(folder) == fetch(folder / "m.tgz") == {"m.bin": b"1"}
    assert files_in(folder) == files


def test_a_source_may_be_its_own_destination(source):
    folder = source(files := {"m.bin": b"1", "a/b": b"2"})
    download_all([(str(folder), folder)])
    assert files_in(folder) == files


def test_a_destination_keeps_other_files_and_loses_a_killed_attempts(source, file_server, tmp_path):
    own = source({"m.bin": b"mine"}) / "m.bin"
    (out := tmp_path / "out" / ".salver-download-0" / "new").mkdir(parents=True)
    (out / "half").touch()
    (tmp_path / "out/other").write_bytes(b"other")
    (tmp_path / "out/m.bin").symlink_to(own)
    download_all([(file_server.put("m.bin", b"new"), tmp_path / "out")])
    assert (files_in(tmp_path / "out"), own.read_bytes()) == ({"other": b"other", "m.bin": b"new"}, b"mine")


FAILURES = {
    "a missing path": ("file:///no/such/model", "the path /no/such/model does not exist"),
    "an empty path": ("file://", "the path is empty"),
    "no bucket": ("gs:///iris", "names no bucket"),
    "an unknown scheme": ("ftp://models", "must be a path, or start with s3://"),
    "a Hub name with no owner": ("hf://gpt2", "hf://<owner>/<model>"),
}


@pytest.mark.parametrize(("uri", "cause"), FAILURES.values(), ids=list(FAILURES))
def test_a_bad_uri_says_why(fetch, uri, cause):
    with pytest.raises(DownloadError, match=cause):
        fetch(uri)


def test_a_model_may_have_too_many_files(fetch, source):
    with pytest.raises(DownloadError, match="more than 2 files"):
        fetch(source(dict.fromkeys("abc", b"1")), Job(most_files=2))


def encrypted(content):
    token = jwe.JWE(content, json.dumps({"alg": "A256KW", "enc": "A256GCM"}))
    token.add_recipient(jwk.JWK(kty="oct", k=jwk.base64url_encode(KEY)))
    return token.serialize(compact=True).encode()


def test_a_confidential_model_is_decrypted_with_the_key_service(fetch, source, file_server, variables):
    folder = source(files := {"m.bin.jwe": encrypted(b"weights"), "a/vocab": encrypted(b"words"), "plain": b"1"})
    variables(CONFIDENTIAL_ENABLED="true", CONFIDENTIAL_RESOURCE_ID="kbs:///models/key/iris", CDH_ADDR=file_server.url)
    with pytest.raises(DownloadError, match=r"did not give the key: 404"):
        fetch(folder)
    file_server.put("cdh/resource/models/key/iris", KEY[::-1])
    with pytest.raises(DownloadError, match="is for another key"):
        fetch(folder)
    file_server.put("cdh/resource/models/key/iris", KEY)
    assert fetch(folder) == {"m.bin": b"weights", "a/vocab": b"words", "plain": b"1"}
    assert files_in(folder) == files
