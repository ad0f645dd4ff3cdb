"""Kubeconfigs mean to Salver what they mean to kubectl."""

import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from salver.local.pki import Pki
from serving.kube import credentials as credentials_module
from serving.kube.client import Client
from serving.kube.credentials import load_credentials
from serving.kube.errors import CredentialsError, KubeError
from serving.kube.kinds import NAMESPACE
from serving.kube.objects import Key

DEFAULT = Key("", "default")
REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
REVIEW = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})


def kubeconfig_text(cluster="server: https://127.0.0.1:1", user=""):
    """Each argument is the inside of a YAML flow mapping."""
    return (
        f"apiVersion: v1\nkind: Config\ncurrent-context: c\n"
        f"contexts: [{{name: c, context: {{cluster: c, user: u, namespace: team}}}}]\n"
        f"clusters: [{{name: c, cluster: {{{cluster}}}}}]\n"
        f"users: [{{name: u, user: {{{user}}}}}]\n"
    )


def write_kubeconfig(path, server, user):
    cluster = f"server: {server.url}, certificate-authority-data: {server.ca_bundle}"
    path.write_text(kubeconfig_text(cluster, json.dumps(user)[1:-1]))
    return path


@pytest.fixture
def load(tmp_path):
    async def load(*fields, **named):
        (tmp_path / "config").write_text(text := kubeconfig_text(*fields, **named))
        try:
            return await load_credentials(tmp_path / "config")
        finally:
            assert (tmp_path / "config").read_text() == text

    return load


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


CA = "certificate-authority-data: CA"
UNVERIFIED = "CERTIFICATE_VERIFY_FAILED"
NOT_A_BOOLEAN = "must be true or false, without quotes"
# What a cluster and a user add to the server and the token, and the user name or the error that follows.
AS_KUBECTL = {
    "an authority": (CA, "", "admin"),
    "insecure: yes": ("insecure-skip-tls-verify: yes", "", "admin"),
    "insecure: no": ("insecure-skip-tls-verify: no", "", UNVERIFIED),
    "insecure: n": ("insecure-skip-tls-verify: n", "", UNVERIFIED),
    "insecure: null": ("insecure-skip-tls-verify: null", "", UNVERIFIED),
    "insecure: off, with an authority": (f"{CA}, insecure-skip-tls-verify: off", "", "admin"),
    "a quoted false": ('insecure-skip-tls-verify: "false"', "", NOT_A_BOOLEAN),
    "a quoted true": ('insecure-skip-tls-verify: "true"', "", NOT_A_BOOLEAN),
    "insecure, with an authority": (f"{CA}, insecure-skip-tls-verify: true", "", "are both set; remove one"),
    "the server's other name": (f"{CA}, tls-server-name: localhost", "", "admin"),
    "not the server's name": (f"{CA}, tls-server-name: other.invalid", "", UNVERIFIED),
    "as": (CA, "as: zoë", "zoë"),
    "as, with everything": (
        CA,
        "as: ann, as-uid: '7', as-groups: [a, b], as-user-extra: {example.org/Team 1%: [c, d], scope: [e]}",
        "ann",
    ),
    "as nobody": (CA, "as: '', as-groups: null", "admin"),
    "a name that YAML reads as false": (CA, "as: no", "wrong type.*as"),
    "groups without a user": (CA, "as-groups: [a]", "need `as`"),
    "a uid without a user": (CA, "as-uid: '7'", "need `as`"),
    "extras without a user": (CA, "as-user-extra: {a: [b]}", "need `as`"),
    "groups that are no list": (CA, "as: ann, as-groups: a", "wrong type.*as-groups"),
    "a line break in a name": (CA, 'as: "ann\\n"', "wrong type.*as"),
}


@pytest.mark.parametrize(("cluster", "user", "expected"), AS_KUBECTL.values(), ids=list(AS_KUBECTL))
async def test_the_api_server_sees_the_same_user_as_from_kubectl(api_server, tmp_path, cluster, user, expected):
    cluster = f"server: {api_server.url}, {cluster.replace('CA', api_server.ca_bundle)}"
    text = kubeconfig_text(cluster, f"token: {api_server.control_plane.tokens['admin']}, {user}")
    (path := tmp_path / "config").write_text(text, encoding="utf-8")
    command = [api_server.kubectl, "--kubeconfig", path, "create", "--raw", REVIEWS, "-f", "-"]
    kubectl = subprocess.run(command, input=REVIEW, capture_output=True, text=True)  # noqa: ASYNC221

    async def review():
        async with await Client.connect(path) as client:
            headers = {"Content-Type": "application/json"}
            return json.loads(await client.transport.send("POST", REVIEWS, None, REVIEW.encode(), headers))["status"]

    if kubectl.returncode:
        with pytest.raises(KubeError, match=expected):
            await review()
    else:
        assert (status := await review()) == json.loads(kubectl.stdout)["status"]
        assert status["userInfo"]["username"] == expected


async def test_a_token_file_is_read_again_after_a_401(api_server, tmp_path):
    (tmp_path / "token").write_text("stale")
    async with await Client.connect(
        write_kubeconfig(tmp_path / "config", api_server, {"tokenFile": "token"})
    ) as client:
        (tmp_path / "token").write_text(api_server.control_plane.tokens["admin"] + "\n")
        assert await client.get(NAMESPACE, DEFAULT)
        assert client.namespace == "team"

        (tmp_path / "token").unlink()
        client.transport.credentials.authorization.refused()
        assert await client.get(NAMESPACE, DEFAULT), "the old token is kept when the file cannot be read"


async def test_an_exec_plugin_is_run_again_after_a_401(api_server, tmp_path):
    def credential(token):
        answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        status = {"token": token, "expirationTimestamp": "2999-01-01T00:00:00Z"}
        (tmp_path / "credential").write_text(json.dumps(answer | {"status": status}))

    script = f"print(open({str(tmp_path / 'credential')!r}).read())"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", script]}
    credential("stale")
    async with await Client.connect(write_kubeconfig(tmp_path / "config", api_server, {"exec": plugin})) as client:
        credential(api_server.control_plane.tokens["admin"])
        assert await client.get(NAMESPACE, DEFAULT)


async def test_a_plugins_relative_path_follows_its_kubeconfig(load, tmp_path):
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "abc"}}
    (tmp_path / "plugin").write_text(f"#!/bin/sh\necho '{json.dumps(answer)}'")
    (tmp_path / "plugin").chmod(0o700)
    credentials = await load(user=f"exec: {{apiVersion: {version}, command: ./plugin}}")
    assert await credentials.authorization.header() == "Bearer abc"


async def test_a_client_certificate_is_loaded(api_server, tmp_path):
    pair = api_server.pki.client
    user = {
        "client-certificate": str(pair.certificate),
        "client-key-data": base64.b64encode(pair.key.read_bytes()).decode(),
    }
    await (await Client.connect(write_kubeconfig(tmp_path / "config", api_server, user))).close()
    user["client-key-data"] = base64.b64encode(api_server.pki.server.key.read_bytes()).decode()
    with pytest.raises(CredentialsError, match="KEY_VALUES_MISMATCH"):
        await Client.connect(write_kubeconfig(tmp_path / "config", api_server, user))


BAD_KUBECONFIGS = {
    "empty": ("", "current-context is not set"),
    "unknown context": ("current-context: prod", "there is no context named 'prod'"),
    "not a mapping": ("[1]", "a field is missing or has the wrong type"),
    "unknown user": (kubeconfig_text().replace("name: u", "name: v"), "there is no user named 'u'"),
    "no server": (kubeconfig_text(""), "the cluster 'c' has no server"),
    "no authority file": (kubeconfig_text("server: https://a, certificate-authority: ca.crt"), "No such file.*ca.crt"),
    "no token file": (kubeconfig_text(user="tokenFile: absent"), "cannot read the token in .*absent"),
    "no plugin": (kubeconfig_text(user="exec: {env: [{name: secret-token}]}"), "neither a token nor a certificate"),
    "a token like an alias": (kubeconfig_text(user="token: *secret-token"), "not valid YAML at line 6"),
    "not YAML": ("users:\n- token: [secret-token\nx: y", "not valid YAML at line 3"),
}


@pytest.mark.parametrize(("text", "message"), BAD_KUBECONFIGS.values(), ids=list(BAD_KUBECONFIGS))
async def test_a_bad_kubeconfig_is_explained(tmp_path, caplog, text, message):
    (path := tmp_path / "config").write_text(text)
    with pytest.raises(CredentialsError, match=message) as raised:
        await Client.connect(path)
    assert str(path) in str(raised.value)
    assert "secret-token" not in str(raised.value) + caplog.text


HEADERS = {
    "nothing": ("", None),
    "a token": ("token: abc", "Bearer abc"),
    "a password": ("username: a, password: b", "Basic YTpi"),
    "no password": ("username: a", "Basic YTo="),
    "the file before the token": ("token: abc, tokenFile: token", "Bearer from-file"),
    "empty fields": ("token: abc, tokenFile: '', exec: null, client-certificate: ''", "Bearer abc"),
}


@pytest.mark.parametrize(("user", "header"), HEADERS.values(), ids=list(HEADERS))
async def test_the_authorization_header(load, tmp_path, user, header):
    (tmp_path / "token").write_text("from-file\r\n", encoding="utf-16")
    assert await (await load(user=user)).authorization.header() == header


async def test_the_first_file_in_the_list_wins_and_paths_follow_their_file(tmp_path, monkeypatch):
    files = {
        "empty": "",
        "a/config": "current-context: c\nusers: [{name: u, user: {tokenFile: token}}]",
        "a/token": "first",
        "b/config": kubeconfig_text("server: https://b/, proxy-url: http://proxy:3128", "token: second").replace(
            "current-context: c", "current-context: other"
        ),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-16")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["absent", "empty", "", "a/config", "b/config"]))

    found = await load_credentials()

    assert (found.server, found.proxy, found.namespace) == ("https://b", "http://proxy:3128", "team")
    assert await found.authorization.header() == "Bearer first"


async def test_a_pod_uses_its_service_account(tmp_path, monkeypatch, pki):
    for name, text in {"ca.crt": pki.authority.certificate.read_text(), "namespace": "team", "token": "a"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(credentials_module, "SERVICE_ACCOUNT_FOLDER", tmp_path)
    monkeypatch.setattr(os, "environ", {"KUBERNETES_SERVICE_HOST": "::1"})

    found = await load_credentials()

    assert (found.server, found.namespace) == ("https://[::1]:443", "team")
    assert await found.authorization.header() == "Bearer a"


@asynccontextmanager
async def https_server(handler, pki, client_certificates=ssl.CERT_NONE):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pki.authority.certificate)
    tls.verify_mode = client_certificates
    tls.load_cert_chain(pki.server.certificate, pki.server.key)
    server = RawTestServer(handler, host="127.0.0.1")
    await server.start_server(ssl=tls)
    try:
        yield f"https://127.0.0.1:{server.port}"
    finally:
        await server.close()


@pytest.mark.parametrize("source", ["file", "plugin"])
async def test_a_key_is_presented_and_never_written(tmp_path, monkeypatch, pki, source):
    async def greet(_):
        return web.Response(text="welcome")

    certificate, key = pki.client.certificate.read_bytes(), pki.client.key.read_bytes()
    version = "client.authentication.k8s.io/v1"
    status = {"clientCertificateData": certificate.decode(), "clientKeyData": key.decode()}
    (tmp_path / "answer").write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))
    user = {
        "file": f"client-certificate: {pki.client.certificate}, client-key-data: {base64.b64encode(key).decode()}",
        "plugin": f"exec: {{apiVersion: {version}, command: cat, args: [{tmp_path / 'answer'}]}}",
    }[source]
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    async with https_server(greet, pki, ssl.CERT_REQUIRED) as url:
        cluster = f"server: {url}, certificate-authority: {pki.authority.certificate}"
        (tmp_path / "config").write_text(kubeconfig_text(cluster, user))
        async with await Client.connect(tmp_path / "config") as client:
            assert await client.transport.send("GET", "/") == b"welcome"
    assert list(temporary.iterdir()) == []


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_an_oidc_token_is_refreshed_only_from_a_trusted_provider(load, pki):
    async def provide(request):
        return web.json_response({"token_endpoint": str(request.url), "id_token": "new", "refresh_token": "next"})

    async with https_server(provide, pki) as url:
        config = f"client-id: a, client-secret: b, refresh-token: c, idp-issuer-url: {url}"
        with pytest.raises(CredentialsError, match=UNVERIFIED):
            await load(user=f"auth-provider: {{name: oidc, config: {{{config}}}}}")
        config += f", idp-certificate-authority: {pki.authority.certificate}"
        found = await load(user=f"auth-provider: {{name: oidc, config: {{{config}}}}}")
    assert await found.authorization.header() == "Bearer new"


def test_only_the_loader_is_imported():
    code = "import sys, serving.kube.kubeconfig_loader as k; k.Loader({'server': 'a'}, {}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"kubernetes", "yaml", "requests"} & set(loaded)
