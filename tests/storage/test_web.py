"""Downloads from web servers: their headers, their ranges and their failures."""

import gzip
import itertools
import os
import random
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from salver.local.pki import Pki
from serving.storage.errors import Abandoned, DownloadError
from serving.storage.job import Job
from serving.storage.stores import web
from tests.harness.agent import tar
from tests.harness.downloads import PART, cut, ranged

LARGE, OTHER = (random.Random(seed).randbytes(4 * PART + 17) for seed in (1, 2))
PACKED = gzip.compress(b"pickle")
GZIP = {"Content-Encoding": "gzip"}

HEADERS = {
    "a true type": ("m.json", {"Content-Type": "application/json"}, b"{}", b"{}"),
    "a false type": ("m.bin", {"Content-Type": "text/html"}, b"\x80weights", b"\x80weights"),
    "XML is no page": ("m.pmml", {"Content-Type": "text/html"}, b"<?xml?><PMML>", b"<?xml?><PMML>"),
    "compressed on the way": ("m.pkl", GZIP, PACKED, b"pickle"),
    "a stored .gz, labelled": ("m.pkl.gz", GZIP, PACKED, PACKED),
    "a stored .gz, compressed again": ("m.pkl.gz", GZIP, gzip.compress(PACKED), PACKED),
    "compressed joblib, compressed again": ("m.joblib", GZIP, gzip.compress(PACKED), PACKED),
    "labelled and not compressed": ("m.pkl", GZIP, b"pickle", b"pickle"),
    "deflate": ("m.pkl", {"Content-Encoding": "deflate"}, zlib.compress(bytes(10**6)), bytes(10**6)),
    "an encoding that is none": ("m.pkl", {"Content-Encoding": "UTF-8"}, b"pickle", b"pickle"),
    "another name": ("m.pkl", {"Content-Disposition": 'attachment; filename="../x.zip"'}, b"pickle", b"pickle"),
}


@pytest.mark.parametrize(("name", "headers", "sent", "stored"), HEADERS.values(), ids=list(HEADERS))
def test_the_stored_file_lands_whatever_the_headers(fetch, site, name, headers, sent, stored):
    server = site(lambda _: (200, headers, sent))
    assert fetch(f"{server.url}/a%2F{name}?v=1") == {name: stored}
    assert [seen.headers["Accept-Encoding"] for seen in server.seen] == ["identity"]


@pytest.mark.parametrize("sent", [tar({"a": b"1"}), gzip.compress(tar({"a": b"1"}))], ids=["labelled", "twice"])
def test_an_encoded_archive_is_unpacked(fetch, site, sent):
    assert fetch(f"{site(lambda _: (200, GZIP, sent)).url}/m.tar.gz") == {"a": b"1"}


FAILURES = {
    "a login page": ("m.bin", (200, {}, b"\n<!DOCTYPE html>\n<html>Sign in"), "a web page, not a model"),
    "a refusal": ("m.bin", (403, {}, b""), "answered 403 Forbidden"),
    "a server that stays busy": ("m.bin", (503, {}, b""), "answered 503"),
    "no content": ("m.bin", (204, {}, b""), "answered 204"),
    "a cut encoding": ("m.bin", (200, GZIP, gzip.compress(LARGE)[:-9]), "encoding of m.bin is damaged"),
    "an unknown compression": ("m.bin", (200, {"Content-Encoding": "br"}, b"x"), "with br"),
    "a circle": ("m.bin", (302, {"Location": "/m.bin"}, b""), "10 redirects"),
    "no name": ("", (200, {}, b"weights"), "names no file"),
    "no room": ("m.bin", (200, {"Content-Length": 2**60}, b""), "its volume has"),
}


@pytest.mark.parametrize(("name", "answer", "cause"), FAILURES.values(), ids=list(FAILURES))
def test_a_failure_says_why(fetch, site, name, answer, cause):
    with pytest.raises(DownloadError, match=cause):
        fetch(f"{site(lambda _: answer).url}/{name}")


def test_a_large_file_comes_in_parts_at_once(fetch, site):
    together = threading.Barrier(4, timeout=60)

    def answer(seen):
        if "Range" in seen.headers:
            together.wait()
        return ranged(seen, LARGE)

    assert fetch(f"{site(answer).url}/m.bin") == {"m.bin": LARGE}


def test_a_download_resumes_where_it_broke_however_often(fetch, site):
    content = LARGE[:10_000]
    server = site(lambda seen: cut(ranged(seen, content), 1000))
    assert fetch(f"{server.url}/m.bin") == {"m.bin": content}
    assert [seen.headers["Range"] for seen in server.seen[1:]] == [f"bytes={n}-9999" for n in range(1000, 10_000, 1000)]


def ignoring_if_range(seen, content):
    del seen.headers["If-Range"]
    return ranged(seen, content)


# Each gives the answer to a request, from its number.
RECOVERIES = {
    "ranges are promised and ignored": lambda n, seen: (200, {"ETag": '"1"', "Accept-Ranges": "bytes"}, LARGE),
    "ranges are refused": lambda n, seen: (416, {}, b"") if "Range" in seen.headers else ranged(seen, LARGE),
    "one connection is all it takes": lambda n, seen: (
        (503, {}, b"") if "Range" in seen.headers else ranged(seen, LARGE)
    ),
    "the file is replaced": lambda n, seen: ranged(seen, LARGE if n else OTHER),
    "it is replaced, and If-Range ignored": lambda n, seen: ignoring_if_range(seen, LARGE if n else OTHER),
    "it is replaced after a break": lambda n, seen: ranged(seen, LARGE) if n else cut(ranged(seen, OTHER[:99]), 50),
    "a break with nothing to resume by": lambda n, seen: (200, {}, LARGE) if n else cut((200, {}, OTHER), 50),
    "a break in chunks": lambda n, seen: (
        (200, {}, LARGE) if n else (200, {"Transfer-Encoding": "chunked"}, iter([b"3\r\nabc\r\n"]))
    ),
    "a busy moment at first": lambda n, seen: ranged(seen, LARGE) if n else (503, {}, b""),
    "a busy moment later": lambda n, seen: (429, {}, b"") if n == 2 else ranged(seen, LARGE),
    "the wrong part is sent": lambda n, seen: (
        (206, {"Content-Range": f"bytes 0-{PART - 1}/{len(LARGE)}"}, LARGE[:PART])
        if "Range" in seen.headers
        else ranged(seen, LARGE)
    ),
}


@pytest.mark.parametrize("answer", RECOVERIES.values(), ids=list(RECOVERIES))
def test_the_file_is_one_whole_version(fetch, site, answer):
    numbers = itertools.count()
    assert fetch(f"{site(lambda seen: answer(next(numbers), seen)).url}/m.bin") == {"m.bin": LARGE}


@pytest.mark.parametrize("headers", [{}, {"ETag": '"1"'}], ids=["no validator", "no ranges"])
def test_a_body_that_is_always_short_is_an_error(fetch, site, headers):
    with pytest.raises(DownloadError, match=r"connection broke|does not send the part"):
        fetch(f"{site(lambda _: cut((200, headers, LARGE), 50)).url}/m.bin")


def trickle(ended):
    try:
        while not ended.wait(0.01):
            yield b"x"
    finally:
        ended.set()


def test_a_trickle_times_out(fetch, site, monkeypatch):
    monkeypatch.setattr(web, "STALL_SECONDS", 0.1)
    with pytest.raises(DownloadError, match="stalled"):
        fetch(f"{site(lambda _: (200, {'Content-Length': 10**6}, trickle(threading.Event()))).url}/m.bin")


@pytest.mark.parametrize("in_body", [False, True], ids=["before the headers", "in the body"])
def test_an_abandoned_download_does_not_wait_for_the_server(fetch, site, monkeypatch, in_body):
    monkeypatch.setattr("serving.storage.reading.TIMEOUT", None)
    job, released = Job(), threading.Event()

    def silence():
        job.abandon()
        released.wait()
        yield b""

    server = site(lambda _: (200, {"Content-Length": 9}, silence() if in_body else b"".join(silence())))
    with ThreadPoolExecutor() as threads:
        try:
            assert isinstance(threads.submit(fetch, f"{server.url}/m.bin", job).exception(60), Abandoned)
        finally:
            released.set()


def test_each_host_gets_only_its_own_headers(fetch, site, variables):
    target = site(lambda seen: ranged(seen, LARGE))
    origin = site(lambda _: (302, {"Location": target.url.replace("127.0.0.1", "localhost")}, b"moved"))
    variables(**{"127.0.0.1-headers": '{"X-Key": "hush"}', "localhost-headers": '{"Authorization": "mine"}'})
    assert fetch(f"{origin.url}/m.bin") == {"m.bin": LARGE}
    for server, sent in ((origin, ("hush", None)), (target, (None, "mine"))):
        assert {(seen.headers["X-Key"], seen.headers["Authorization"]) for seen in server.seen} == {sent}


@pytest.mark.parametrize("text", ['{"X-Key": "hush', '["hush"]', '{"X-Key": "hush\\nX: y"}'])
def test_bad_headers_are_named_and_not_shown(fetch, file_server, variables, text):
    variables(**{"127.0.0.1-headers": text})
    with pytest.raises(DownloadError, match=r"^127.0.0.1-headers must hold a JSON object[a-z -]*$"):
        fetch(f"{file_server.url}/m.bin")


def test_a_mounted_ca_bundle_is_trusted(fetch, site, variables, tmp_path):
    pki = Pki(tmp_path / "pki")
    url = f"{site(lambda _: (200, {}, b'weights'), pki.server).url}/m.bin"
    with pytest.raises(DownloadError, match="certificate verify failed"):
        fetch(url)

    (tmp_path / "cabundle.crt").write_bytes(pki.authority.certificate.read_bytes())
    variables(CA_BUNDLE_CONFIGMAP_NAME="ca", CA_BUNDLE_VOLUME_MOUNT_POINT=tmp_path)
    variables(REQUESTS_CA_BUNDLE="", SSL_CERT_FILE="")
    assert fetch(url) == {"m.bin": b"weights"}
    trusted = Path(os.environ["SSL_CERT_FILE"]).read_text()
    assert trusted.count("BEGIN CERTIFICATE") > 1, "the public authorities stay"


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_a_proxy_in_the_environment_is_used(fetch, site, monkeypatch, variable):
    origin, proxy = site(), site(lambda _: (200, {}, b"from the proxy"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, proxy.url)
    assert (fetch(f"{origin.url}/m.bin"), origin.seen) == ({"m.bin": b"from the proxy"}, [])
