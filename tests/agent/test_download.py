"""Downloads from real sockets: HTTP, a real S3 server, and a stand-in for Google's JSON API."""

import io
import json
import tarfile
import threading
import zipfile
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from serving.storage import buckets
from serving.storage.download import download
from serving.storage.folder import Abandoned, DownloadError, Folder
from tests.harness.agent import Peer, tar

FILES = {"model.bin": b"weights", "1/config": b"settings", "empty": b""}


@pytest.fixture
def fetch(tmp_path_factory):
    def fetch(uri, abandoned=None):
        path = tmp_path_factory.mktemp("work") / "new"
        path.mkdir()
        try:
            download(uri, Folder(path, abandoned or threading.Event()))
        finally:
            assert {each.name for each in path.parent.iterdir()} <= {"new", "archive"}
        return {str(each.relative_to(path)): each.read_bytes() for each in path.rglob("*") if each.is_file()}

    yield fetch
    buckets._s3_client.cache_clear()
    buckets._google_client.cache_clear()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def special(type_, target=""):
    member = tarfile.TarInfo()
    member.type, member.linkname = type_, target
    return member


def huge_tar():
    member = tarfile.TarInfo("huge")
    member.size = 2**60
    return member.tobuf(tarfile.GNU_FORMAT) + bytes(1024)


GOOD = {
    "a zip": ("application/zip", zipped(FILES), FILES),
    "a gzipped tar": ("application/x-gzip", tar(FILES), FILES),
    "a plain tar": ("application/x-tar; charset=binary", tar(FILES, "w"), FILES),
    "a link becomes a copy": (
        "application/x-tar",
        tar({"a": b"1", "b": special(tarfile.SYMTYPE, "a")}),
        {"a": b"1", "b": b"1"},
    ),
    "anything else keeps the URL's name": ("application/octet-stream", b"weights", {"my model": b"weights"}),
}
BAD = {
    "a zip member that climbs": (zipped({"../escaped": b"x"}), "leads outside"),
    "a tar member that climbs": (tar({"a/../../escaped": b"x"}), "leads outside"),
    "a link to a file outside": (tar({"a": special(tarfile.SYMTYPE, "../archive")}), "nor a link to a file in"),
    "a device": (tar({"a": special(tarfile.FIFOTYPE)}), "neither a file"),
    "a cut tar": (tar({"a": bytes(100_000)}, "w")[:50_000], "damaged"),
    "more than the disk holds": (huge_tar(), "its volume has"),
    "no archive at all": (b"<html>", "neither a tar nor a zip"),
}


@pytest.mark.parametrize(("content_type", "content", "files"), GOOD.values(), ids=list(GOOD))
def test_http(fetch, file_server, content_type, content, files):
    assert fetch(file_server.put("a/my%20model?v=1", content, content_type)) == files


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=list(BAD))
def test_a_bad_archive_is_an_error(fetch, file_server, content, cause):
    with pytest.raises(DownloadError, match=cause):
        fetch(file_server.put("model", content, "application/x-tar"))


def test_an_abandoned_download_stops(fetch, file_server):
    (abandoned := threading.Event()).set()
    with pytest.raises(Abandoned):
        fetch(file_server.put("model", b"weights"), abandoned)


def test_a_hosts_headers_do_not_follow_a_redirect_to_another(fetch, file_server, running, monkeypatch):
    elsewhere = file_server.put("blob", b"weights").replace("127.0.0.1", "localhost")
    origin = running(Peer(lambda seen: (302, {"Location": elsewhere}, b"")))
    monkeypatch.setenv("127.0.0.1-headers", '{"X-Key": "hush"}')
    assert fetch(f"{origin.url}/model.bin") == {"model.bin": b"weights"}
    assert (origin.seen[0].headers["X-Key"], file_server.seen[0].headers["X-Key"]) == ("hush", None)


def test_s3(fetch, agent_s3):
    for name, content in FILES.items():
        agent_s3.put(f"agent/m1/{name}", content)
    agent_s3.put("agent/m10/other", b"not mine")
    assert fetch("s3://models/agent/m1") == fetch("s3://models/agent/m1/") == FILES
    assert fetch("s3://models/agent/m1/model.bin") == {"model.bin": b"weights"}
    assert fetch(agent_s3.put("agent/packed.tar.gz", tar(FILES))) == FILES
    with pytest.raises(DownloadError, match="no object at or under"):
        fetch("s3://models/agent/m")


def test_s3_listing_goes_past_one_page(agent_s3, fetch):
    keys = {f"agent/many/{number}" for number in range(5)}
    for key in keys:
        agent_s3.put(key, b"")
    bucket, pages = buckets.open_readable_bucket("s3", agent_s3.bucket), []

    def ask_for_a_short_page(params, **_):
        pages.append(params.setdefault("MaxKeys", 2))

    bucket._client.meta.events.register("provide-client-params.s3.ListObjectsV2", ask_for_a_short_page)
    assert (set(bucket.keys("agent/many/")), len(pages)) == (keys, 3)


def test_google_storage(fetch, running, monkeypatch):
    objects = {f"m1/{name}": content for name, content in FILES.items()} | {"m10/x": b"", "bad/../../x": b"x"}

    def answer(seen):
        url = urlsplit(seen.path)
        if url.path.endswith("/b/models/o"):
            prefix = parse_qs(url.query)["prefix"][0]
            return 200, {}, json.dumps({"items": [{"name": key} for key in objects if key.startswith(prefix)]}).encode()
        key = unquote(url.path.partition("/o/")[2])
        return (200, {}, objects[key]) if key in objects else (404, {}, b"")

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", running(Peer(answer)).url)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    assert fetch("gs://models/m1") == FILES
    assert fetch("gs://models/m1/model.bin") == {"model.bin": b"weights"}
    with pytest.raises(DownloadError, match="no object at or under"):
        fetch("gs://models/m2")
    with pytest.raises(DownloadError, match="leads outside"):
        fetch("gs://models/bad")
