"""`salver agent` as a process, with the servers that it talks to: a model server, a file server, a log sink."""

import functools
import io
import json
import os
import pickle
import signal
import ssl
import subprocess
import sys
import tarfile
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import httpx
import pytest

from salver.local.ports import free_port
from tests.harness.waiting import wait_for

HEALTH_CHECK = {"User-Agent": "kube-probe/1.34", "K-Network-Probe": "queue"}


class Seen(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes


class Peer(ThreadingHTTPServer):
    """An HTTP server that records its requests. `answer(seen)` gives (status, headers, bytes or an iterator)."""

    request_queue_size = 128

    def __init__(self, answer=lambda seen: (200, {}, b""), certificate=None, address=("127.0.0.1", 0)):
        super().__init__(address, _PeerHandler)
        self.answer, self.seen, self.port = answer, [], self.server_address[1]
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.certificate, certificate.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Callers hang up on purpose."""


class _PeerHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        seen = Seen(self.command, self.path, self.headers, self._body())
        self.server.seen.append(seen)
        status, headers, body = self.server.answer(seen)
        self.send_response(status)
        whole = isinstance(body, bytes)
        for name, value in ({"Content-Length": len(body)} if whole else {"Connection": "close"}).items():
            headers = {name: value} | headers
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [body] if whole else body:
            self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = _serve

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def log_message(self, *_):
        pass


class FileServer(Peer):
    def __init__(self):
        super().__init__(self._answer)
        self.files, self.held = {}, {}

    def put(self, path, content, content_type="application/octet-stream"):
        """Serve a file, and return its URL."""
        self.files[f"/{path}"] = (200, {"Content-Type": content_type}, content)
        return f"{self.url}/{path}"

    def model(self, number):
        """The URL of a scikit-learn model that always predicts this number."""
        return self.put(f"{number}/model.joblib", constant_model(number))

    def hold(self, url):
        """Keep downloads of this URL waiting until the returned event is set."""
        return self.held.setdefault(url.removeprefix(self.url), threading.Event())

    def downloads(self, url):
        return sum(self.url + seen.path == url for seen in self.seen)

    def _answer(self, seen):
        if seen.path in self.held:
            self.held[seen.path].wait(120)
        return self.files.get(seen.path, (404, {}, b""))


def constant_model(number):
    """A pickle with the `predict` of a scikit-learn model, made without the cost of importing that library."""
    import numpy

    predict = functools.partial(numpy.full_like, fill_value=number, dtype=int, shape=1)
    return pickle.dumps(SimpleNamespace(predict=predict))


def tar(files, mode="w:gz"):
    """`files` maps a name to its content, or to a TarInfo for anything but a plain file."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            if isinstance(data, tarfile.TarInfo):
                data.name = name
                archive.addfile(data)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


class Program:
    """A context manager for a server process, which is up once `path` gets any answer."""

    def __init__(self, command, port, path, log_file, env=None):
        self.command, self.port, self.log_file, self._path = command, port, log_file, path
        self.env = os.environ | {"SALVER_BIND_ADDRESS": "127.0.0.1"} | (env or {})
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False, verify=False)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log, start_new_session=True)
        wait_for(self._answers, 180, f"{self.command} to listen")

    def kill(self):
        """Its workers go with it, as they do with a container."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def peak_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    def log(self):
        return self.log_file.read_text()

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command} exited with {self.process.returncode}:\n{self.log()[-3000:]}")
        with suppress(httpx.TransportError):
            return self.http.get(self._path)


class Agent(Program):
    def __init__(self, folder, server_port, *flags, env=None, port=None):
        port = port or free_port()
        ports = [f"--port={port}", f"--component-port={server_port}", "--log-marshaller-port=0"]
        command = [sys.executable, "-m", "salver", "agent", *ports, *flags]
        super().__init__(command, port, "/salver/v1/metrics", folder / f"agent-{port}.log", env)

    def is_ready(self):
        return self.http.get("/", headers=HEALTH_CHECK).status_code == 200

    def metric(self, sample):
        lines = self.http.get("/salver/v1/metrics").text.splitlines()
        return float(next(line for line in lines if line.startswith(f"{sample} ")).split()[-1])

    def report(self):
        return self.http.get("/salver/v1/models").json()

    def states(self):
        return {name: model["state"] for name, model in self.report()["models"].items()}


class ModelServer(Program):
    def __init__(self, folder, *further):
        port = free_port()
        flags = [f"--model_dir={folder}", f"--http_port={port}", "--enable_grpc=false", *further]
        command = [sys.executable, "-m", "salver", "model-server", *flags]
        super().__init__(command, port, "/v2/health/live", folder.with_name("server.log"))

    def predict(self, name):
        """The model's number, or None if it is not loaded."""
        response = self.http.post(f"/v1/models/{name}:predict", json={"instances": [[0]]})
        return response.json()["predictions"][0] if response.is_success else None


def list_models(folder, **uris):
    """Replace `models.json` as a kubelet does, by swapping a link."""
    entries = [
        {"modelName": name, "modelSpec": {"storageUri": uri, "framework": "sklearn", "memory": "1Mi"}}
        for name, uri in uris.items()
    ]
    mount(folder, json.dumps(entries).encode())


def mount(folder, content, beside=None):
    version = folder / f"..{os.urandom(6).hex()}"
    version.mkdir(parents=True)
    for name, text in {"models.json": content, **(beside or {})}.items():
        (version / name).write_bytes(text)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
    with suppress(FileExistsError):
        (folder / "models.json").symlink_to("..data/models.json")


@pytest.fixture
def running():
    """Starts a Peer or a Program, and stops it when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def file_server():
    with FileServer() as server:
        yield server
        for release in server.held.values():
            release.set()


@pytest.fixture
def agent_s3(s3_server, monkeypatch):
    """The S3 server, with this process's environment set as an agent's would be."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{s3_server.endpoint}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3_server.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3_server.secret_key)
    monkeypatch.setenv("S3_USER_VIRTUAL_BUCKET", "false")
    return s3_server
