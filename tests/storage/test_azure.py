"""Downloads from Azurite, Microsoft's emulator, and from stand-ins for file shares and the login service."""

import base64
import gzip
import json
import os
import random
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from salver.local.ports import free_port
from serving.certificates import issue, pem_of
from serving.storage.errors import DownloadError
from tests.harness.downloads import PART, ranged
from tests.harness.waiting import is_listening, wait_for

pytestmark = pytest.mark.peer

BLOBS, SHARES, LOGIN = "acme.blob.core.windows.net", "acme.file.core.windows.net", "login.microsoftonline.com"
KEY, WRONG_KEY = (base64.b64encode(bytes([byte]) * 32).decode() for byte in (1, 2))
LARGE = random.Random(1).randbytes(2 * PART + 5)
FILES = {"a b.bin": LARGE, "d/empty": b"", "zipped.json": b"{}"}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, now = tmp_path_factory.mktemp("tls"), datetime.now(UTC)
    valid = now - timedelta(days=1), now + timedelta(days=1)
    authority = issue("authority", ec.generate_private_key(ec.SECP256R1()), None, valid)
    names = x509.SubjectAlternativeName([x509.DNSName(host) for host in (BLOBS, SHARES, LOGIN)])
    server = issue("azure", ec.generate_private_key(ec.SECP256R1()), authority, valid, [names])
    files = {
        "authority": pem_of(authority.certificate),
        "certificate": pem_of(server.certificate),
        "key": server.key_pem,
    }
    for name, content in files.items():
        (folder / f"{name}.pem").write_bytes(content)
    return SimpleNamespace(**{name: folder / f"{name}.pem" for name in files})


@pytest.fixture
def hosts(monkeypatch, variables, tls):
    """The loopback port of each of Azure's host names. No other name has an address."""
    ports = {}

    def look_up(host, *_, **__):
        if host not in ports:
            raise socket.gaierror(f"the test gives {host} no address")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", ports[host]))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    variables(REQUESTS_CA_BUNDLE=tls.authority)
    return ports


@pytest.fixture(scope="module")
def azurite(tmp_path_factory, tls):
    if not shutil.which("npm"):
        pytest.skip("Azurite needs npm")
    folder, port = tmp_path_factory.mktemp("azurite"), free_port()
    install = ["npm", "install", "--silent", "--no-audit", "--prefer-offline", "--prefix", folder, "azurite@3.35"]
    subprocess.run(install, check=True)
    command = [folder / "node_modules/.bin/azurite-blob", "--blobHost=127.0.0.1", f"--blobPort={port}", "--silent"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry", "--oauth=basic"]
    command += [f"--cert={tls.certificate}", f"--key={tls.key}"]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"AZURITE_ACCOUNTS": f"acme:{KEY}"}) as process:
        try:
            wait_for(lambda: is_listening(port), what="Azurite")
            yield port
        finally:
            process.kill()


@pytest.fixture
def container(azurite, hosts):
    from azure.storage.blob import ContainerClient, ContentSettings

    hosts[BLOBS] = azurite
    client = ContainerClient(f"https://{BLOBS}", f"c{os.urandom(4).hex()}", KEY)
    client.create_container()
    for name, content in {"m1/a b.bin": LARGE, "m1/d/empty": b"", "m10/other": b"1"}.items():
        client.upload_blob(name, content)
    client.upload_blob("m1/1", b"", metadata={"hdi_isfolder": "true"})
    client.upload_blob(
        "m1/zipped.json", gzip.compress(b"{}"), content_settings=ContentSettings(content_encoding="gzip")
    )
    return client


def test_an_account_key(fetch, container, variables):
    variables(AZURE_STORAGE_ACCESS_KEY=KEY)
    assert fetch(f"{container.url}/m1") == FILES
    assert (fetch.path / "1").is_dir()
    assert fetch(f"{container.url}/m1/a%20b.bin") == {"a b.bin": LARGE}
    with pytest.raises(DownloadError, match="no object at or under"):
        fetch(f"{container.url}/m")
    variables(AZURE_STORAGE_ACCESS_KEY=WRONG_KEY)
    with pytest.raises(DownloadError, match=r"answered 40. \(.*Auth"):
        fetch(f"{container.url}/m1")


def test_a_copy_is_used_until_a_blob_changes(start_pod, container, variables, caplog):
    caplog.set_level("INFO", "serving.storage")
    variables(AZURE_STORAGE_ACCESS_KEY=KEY)
    assert start_pod(f"{container.url}/m1") == start_pod(f"{container.url}/m1") == FILES
    assert caplog.text.count("from the cache") == 1
    container.upload_blob("m1/a b.bin", LARGE[::-1], overwrite=True)
    assert start_pod(f"{container.url}/m1") == FILES | {"a b.bin": LARGE[::-1]}


def test_signatures(fetch, container, variables):
    from azure.storage.blob import generate_blob_sas, generate_container_sas

    terms = {"account_key": KEY, "expiry": datetime.now(UTC) + timedelta(hours=1)}
    for_all = generate_container_sas("acme", container.container_name, permission="rl", **terms)
    for_one = generate_blob_sas("acme", container.container_name, "m10/other", permission="r", **terms)
    variables(AZURE_STORAGE_ACCESS_KEY=WRONG_KEY)
    assert fetch(f"{container.url}/m1?{for_all}") == FILES
    assert fetch(f"{container.url}/m10/other?{for_one}") == {"other": b"1"}
    variables(AZURE_STORAGE_ACCESS_KEY=f"?{for_all}")
    assert fetch(f"{container.url}/m1") == FILES


def test_a_public_blob_whatever_the_pods_key(fetch, container, variables):
    container.set_container_access_policy({}, public_access="blob")
    assert fetch(f"{container.url}/m10/other") == {"other": b"1"}
    variables(AZURE_STORAGE_ACCESS_KEY=WRONG_KEY)
    assert fetch(f"{container.url}/m10/other") == {"other": b"1"}


def test_a_snapshot(fetch, container, variables):
    snapshot = container.get_blob_client("m10/other").create_snapshot()["snapshot"]
    container.upload_blob("m10/other", b"later", overwrite=True)
    variables(AZURE_STORAGE_ACCESS_KEY=KEY)
    assert fetch(f"{container.url}/m10/other?snapshot={snapshot}") == {"other": b"1"}


def test_a_service_principal(fetch, container, variables, site, hosts, tls):
    now, base = int(time.time()), f"https://{LOGIN}/tenant"
    claims = {"aud": "https://storage.azure.com", "iss": "https://sts.windows.net/tenant/"}
    claims |= {"nbf": now - 60, "iat": now - 60, "exp": now + 3600}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims))
    token = {"access_token": b".".join([*parts, b"x"]).decode(), "expires_in": 3600, "token_type": "Bearer"}
    directory = {"authorization_endpoint": f"{base}/a", "token_endpoint": f"{base}/t", "issuer": f"{base}/v2.0"}
    login = site(lambda seen: (200, {}, json.dumps(token if seen.method == "POST" else directory).encode()), tls)
    hosts[LOGIN] = login.port
    variables(AZ_TENANT_ID="tenant", AZURE_CLIENT_ID="client", AZ_CLIENT_SECRET="hush")
    assert fetch(f"{container.url}/m1") == FILES
    assert [b"client_secret=hush" in seen.body for seen in login.seen if seen.method == "POST"] == [True]


def test_a_file_share_keeps_the_folders_path(fetch, variables, site, hosts, tls):
    def answer(seen):
        url = urlsplit(seen.path)
        path, query = unquote(url.path).removeprefix("/share/"), parse_qs(url.query)
        if "comp" not in query:
            return ranged(seen, LARGE) if "sig" in query else (403, {}, b"")
        if path.endswith(".bin"):
            return 404, {"x-ms-error-code": "ResourceNotFound"}, b""
        file = "<File><Name>a.bin</Name><Properties><Content-Length>1</Content-Length></Properties></File>"
        folder = "<Directory><Name>d</Name><Properties/></Directory>" if path == "m" else ""
        listing = f"<EnumerationResults><Entries>{file}{folder}</Entries><NextMarker/></EnumerationResults>"
        return 200, {"Content-Type": "application/xml"}, listing.encode()

    hosts[SHARES] = site(answer, tls).port
    variables(AZURE_STORAGE_ACCESS_KEY=KEY)
    assert fetch(f"https://{SHARES}/share/m") == {"m/a.bin": LARGE, "m/d/a.bin": LARGE}
    assert fetch(f"https://{SHARES}/share/m/a.bin") == {"a.bin": LARGE}
