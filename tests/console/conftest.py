import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness.console import run_console


@pytest.fixture(scope="module")
def server(api_server):
    yield api_server
    api_server.reset()


@pytest.fixture(scope="module")
def console(server):
    before = server.writes("manager")
    with run_console(server.kubeconfig("manager"), "-n", "default") as url:
        yield url
    assert server.writes("manager") == before


@pytest.fixture
def put(server):
    def apply(resource, status=None):
        status = status or {"conditions": [{"type": "Ready", "status": "True"}]}
        server.kube.apply(resource)
        server.kube.patch(resource["kind"], resource["metadata"]["name"], {"status": status}, subresource="status")

    return apply


@pytest.fixture
def echo():
    """A server that answers a POST with its path, its Authorization header and its body."""

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{self.path} {self.headers['Authorization']} {body}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as running:
        threading.Thread(target=running.serve_forever, args=[0.05]).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()
