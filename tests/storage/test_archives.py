"""Which lone files are unpacked, and what an archive may hold."""

import gzip
import os
import tarfile

import pytest

from serving.storage.errors import DownloadError
from tests.harness.agent import tar
from tests.harness.downloads import member, zipped

FILES = {"model.bin": b"weights", "1/config": b"settings", "empty": b""}
BYTES = "application/octet-stream"
TORCH = zipped({"archive/data.pkl": b"x", "archive/version": b"3", "archive/data/0": b"y"})


@pytest.fixture
def served(fetch, site):
    def served(name, content, media_type=BYTES):
        return fetch(f"{site(lambda _: (200, {'Content-Type': media_type}, content)).url}/{name}")

    return served


ARCHIVES = {
    "a gzipped tar, by name": ("m.tar.gz", tar(FILES), BYTES),
    "a zip, by a name in capitals": ("M.ZIP", zipped(FILES), "text/plain"),
    "a zip named after its model": ("m.joblib.zip", zipped(FILES), BYTES),
    "xz": ("m.tar.xz", tar(FILES, "w:xz"), BYTES),
    "bzip2": ("m.tbz2", tar(FILES, "w:bz2"), BYTES),
    "a name of the wrong kind": ("m.tar.gz", zipped(FILES), BYTES),
    "a tar, by content": ("artifact", tar(FILES), BYTES),
    "a zip, by content": ("churn-1.2", zipped(FILES), "binary/octet-stream"),
    "a zip from a script": ("get.php?id=7", zipped(FILES), BYTES),
    "a zip, by type": ("m.latest", zipped(FILES), "application/zip; charset=binary"),
    "a stray byte at the end": ("m.tgz", tar(FILES) + b"\n", BYTES),
    "a URL with no name": ("", tar(FILES, "w"), "application/x-tar"),
}


@pytest.mark.parametrize(("name", "content", "media_type"), ARCHIVES.values(), ids=list(ARCHIVES))
def test_an_archive_is_unpacked(served, name, content, media_type):
    assert served(name, content, media_type) == FILES


MODELS = {
    "PyTorch, typed as a zip": ("m.pt", TORCH, "application/zip"),
    "PyTorch with no extension": ("model", TORCH, "application/zip"),
    "PyTorch as the Hub names it": ("pytorch_model.bin", TORCH, BYTES),
    "a checkpoint": ("best.pth.tar", TORCH, "application/x-tar"),
    "a checkpoint of the older form": ("best.pth.tar", b"\x80\x02pickle", "application/x-tar"),
    "a checkpoint as PyTorch's tutorial names it": ("checkpoint.tar", TORCH, "application/x-tar"),
    "a pickle, typed as a zip": ("model", b"\x80\x02pickle", "application/zip"),
    "Keras": ("m.keras", zipped(FILES), "application/zip"),
    "skops with no extension": ("model", zipped({"schema.json": b"{}", "1.npy": b"x"}), BYTES),
    "TorchServe": ("m.mar", tar(FILES), "application/gzip"),
    "NeMo": ("m.nemo", tar(FILES, "w"), BYTES),
    "compressed joblib": ("m.joblib", gzip.compress(b"pickle"), "application/gzip"),
    "a gzipped pickle": ("m.pkl.gz", gzip.compress(b"pickle"), "application/x-gzip"),
    "a zip of an unknown format": ("m.novel", zipped(FILES), BYTES),
    "a model with a zip at its end": ("model", b"TFL3" + zipped(FILES), BYTES),
    "weights that begin with zeros": ("weights", bytes(20_000), BYTES),
    "an empty file": ("weights", b"", BYTES),
}


@pytest.mark.parametrize(("name", "content", "media_type"), MODELS.values(), ids=list(MODELS))
def test_a_model_that_looks_like_an_archive_stays_whole(served, name, content, media_type):
    assert served(name, content, media_type) == {name: content}


def test_links_and_programs_are_kept(served, fetch):
    entries = {
        "lib64": member(tarfile.SYMTYPE, "lib"),
        "lib/a": b"1",
        "copy": member(tarfile.LNKTYPE, "lib/a"),
        "run": member(tarfile.REGTYPE, mode=0o4755),
    }
    assert served("m.tgz", tar(entries)) == {"lib/a": b"1", "copy": b"1", "run": b""}
    assert (fetch.path / "lib64/a").read_bytes() == b"1"
    assert (fetch.path / "run").stat().st_mode & 0o7100 == 0o100


def test_members_behind_links_and_over_them(served):
    entries = {
        "./lib/a": b"1",
        "./lib64": link("lib"),
        "./lib64/b": b"2",
        "./twin": member(tarfile.LNKTYPE, "./lib64"),
        "./copy": member(tarfile.LNKTYPE, "./twin/b"),
        "./newer": link("lib/a"),
        "newer": b"3",
        "lib/a": member(tarfile.LNKTYPE, "lib/a"),
    }
    assert served("m.tgz", tar(entries)) == {"lib/a": b"1", "lib/b": b"2", "copy": b"2", "newer": b"3"}


def test_hard_links_do_not_have_the_archive_read_again(served, monkeypatch):
    inflated, read = [], gzip._GzipReader.read
    monkeypatch.setattr(gzip._GzipReader, "read", lambda *given: inflated.append(read(*given)) or inflated[-1])
    size, links = 200_000, {str(number): member(tarfile.LNKTYPE, "a") for number in range(10)}
    assert len(served("m.tgz", tar({"a": bytes(size), **links}))) == 11
    assert size < sum(map(len, inflated)) < 3 * size


def huge_tar():
    entry = tarfile.TarInfo("huge")
    entry.size = 2**60
    return entry.tobuf(tarfile.GNU_FORMAT) + bytes(1024)


def link(target):
    return member(tarfile.SYMTYPE, target)


TWO = tar({"a": b"1", "b": b"2"}, "w")
NOISE = gzip.compress(tar({"a": os.urandom(30_000)}, "w"))
BAD = {
    "a zip member that climbs": (zipped({"../escaped": b"x"}), "leads outside"),
    "a tar member that climbs": (tar({"a/../../escaped": b"x"}), "leads outside"),
    "a link to outside": (tar({"a": link("../scratch/aside")}), "leads outside"),
    "links that lead outside together": (tar({"here": link("."), "up": link("here/..")}), "leads outside"),
    "a file behind a link": (tar({"a": link(".."), "a/escaped": b"x"}), "leads outside"),
    "a link behind a link": (tar({"a": link(".."), "a/escaped": link("x")}), "leads outside"),
    "a link that comes back by the folder's name": (tar({"a": link("."), "b": link("a/../new/x")}), "leads outside"),
    "an absolute link": (tar({"a": link("/a")}), "leads outside"),
    "a loop of links": (tar({"a": link("b"), "b": link("a")}), "loop"),
    "a hard link to outside": (tar({"a": member(tarfile.LNKTYPE, "../scratch/aside")}), "leads outside"),
    "a hard link to nothing": (tar({"a": member(tarfile.LNKTYPE, "b")}), "no file in the archive"),
    "a device": (tar({"a": member(tarfile.FIFOTYPE)}), "neither a file"),
    "a tar cut in a member": (tar({"a": bytes(100_000)}, "w")[:50_000], "damaged"),
    "a tar cut in a header": (TWO[:1100], "damaged"),
    "a garbled header": (TWO[:1024] + b"\xff" * 20 + TWO[1044:], "damaged"),
    "a wrong checksum": (NOISE[:9000] + bytes([NOISE[9000] ^ 1]) + NOISE[9001:], "damaged"),
    "a cut zip": (zipped(FILES)[:-30], "damaged"),
    "more than the disk holds": (huge_tar(), "its volume has"),
    "only folders": (tar({"a": member(tarfile.DIRTYPE)}), "holds no file"),
    "no archive at all": (b"sorry", "neither a tar nor a zip"),
}


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=list(BAD))
def test_a_bad_archive_is_an_error(served, content, cause):
    with pytest.raises(DownloadError, match=cause):
        served("m.tar", content)
