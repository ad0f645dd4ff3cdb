"""Downloads from a stand-in for WebHDFS."""

import base64
import json
import random
import sys
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from salver.local.pki import Pki
from serving.storage.errors import DownloadError
from tests.harness.downloads import PART

LARGE = random.Random(1).randbytes(2 * PART + 5)
TREE = {"user": {"ada": {"m": {"model.bin": LARGE, "a b": {"c": b"1"}}}}}
FILES = {"model.bin": LARGE, "a b/c": b"1"}


def as_json(status, value):
    return status, {}, json.dumps(value).encode()


def status_of(node, name=""):
    return {"pathSuffix": name, "type": "DIRECTORY" if isinstance(node, dict) else "FILE", "length": len(node)}


def name_node(seen):
    url, node = urlsplit(seen.path), TREE
    query = dict(parse_qsl(url.query))
    for step in filter(None, unquote(url.path).split("/")[3:]):
        if (node := node.get(step)) is None:
            return as_json(404, {"RemoteException": {"exception": "FileNotFoundException"}})
    if query["op"] == "OPEN":
        return 200, {}, node[int(query.get("offset", 0)) :][: int(query.get("length", len(node)))]
    children = node.items() if isinstance(node, dict) else [("", node)]
    answers = {
        "GETHOMEDIRECTORY": {"Path": "/user/ada"},
        "GETFILESTATUS": {"FileStatus": status_of(node)},
        "LISTSTATUS": {"FileStatuses": {"FileStatus": [status_of(child, name) for name, child in children]}},
    }
    return as_json(200, answers[query["op"]])


def test_a_mounted_secret_with_a_standby_name_node(fetch, site, variables, tmp_path):
    variables(HDFS_SECRET_DIR=tmp_path)
    with pytest.raises(DownloadError, match="no HDFS_NAMENODE"):
        fetch("hdfs://user/ada/m")

    standby = site(lambda _: as_json(403, {"RemoteException": {"exception": "StandbyException"}}))
    active = site(name_node)
    secret = {"HDFS_NAMENODE": f"{standby.url};{active.url}\n", "USER_PROXY": "ada", "HEADERS": '{"X-Key": "hush"}'}
    for name, text in secret.items():
        (tmp_path / name).write_text(text)
    assert fetch("hdfs://user/ada/m") == FILES
    assert fetch("webhdfs:///user/ada/m/model.bin") == {"model.bin": LARGE}
    assert all("doas=ada" in seen.path and seen.headers["X-Key"] == "hush" for seen in active.seen)
    with pytest.raises(DownloadError, match="no object at or under"):
        fetch("hdfs://user/ada/absent")


def test_a_named_store_with_its_own_authority_and_root(fetch, site, variables, tmp_path):
    pki = Pki(tmp_path / "pki")
    authority = base64.b64encode(pki.authority.certificate.read_bytes()).decode()
    entry = {
        "type": "hdfs",
        "HDFS_NAMENODE": site(name_node, pki.server).url,
        "HDFS_ROOTPATH": "m",
        "TLS_CA": authority,
    }
    variables(STORAGE_CONFIG=json.dumps(entry))
    assert fetch("hdfs://a b") == {"c": b"1"}


def test_kerberos_names_the_package_that_it_needs(fetch, site, variables, monkeypatch):
    monkeypatch.setitem(sys.modules, "requests_kerberos", None)
    entry = {"type": "hdfs", "HDFS_NAMENODE": site(name_node).url, "KERBEROS_PRINCIPAL": "ada"}
    variables(STORAGE_CONFIG=json.dumps(entry))
    with pytest.raises(DownloadError, match="Install requests-kerberos"):
        fetch("hdfs://user/ada/m")
