"""The console's server, without a browser."""

import json
from urllib.parse import urlsplit

import httpx
import pytest

from tests.harness.commands import run_salver

PREDICT = "api/InferenceService/default/guarded/predict"
JSON = {"Content-Type": "application/json"}
REQUESTS = {
    "its own page": ("GET", "", {}, 200),
    "a forwarded port": ("GET", "", {"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
    "a link from another site": ("GET", "", {"Sec-Fetch-Site": "cross-site"}, 200),
    "a foreign name that points here": ("GET", "", {"Host": "evil.example"}, 403),
    "one that only starts like ours": ("GET", "api/overview", {"Host": "localhost.evil.example:80"}, 403),
    "a foreign origin": ("POST", PREDICT, {"Origin": "http://evil.example", **JSON}, 403),
    "another port's origin": ("POST", PREDICT, {"Origin": "http://127.0.0.1:9", **JSON}, 403),
    "an opaque origin": ("POST", PREDICT, {"Origin": "null", **JSON}, 403),
    "a script tag on another site": ("GET", "api/overview", {"Sec-Fetch-Site": "cross-site"}, 403),
    "a WebSocket from another site": ("GET", "api/updates", {"Origin": "http://evil.example"}, 403),
    "a form": ("POST", PREDICT, {"Content-Type": "text/plain"}, 415),
    "a path that would change the host": ("POST", f"{PREDICT}?path=@127.0.0.1/", JSON, 400),
    "a path that climbs": ("POST", f"{PREDICT}?path=/../other", JSON, 400),
    "one that climbs in disguise": ("POST", f"{PREDICT}?path=/%252e%252E/other", JSON, 400),
    "another kind": ("GET", "api/Secret/default/token/why", {}, 404),
    "a file outside the page's": ("GET", "static/..%2Fserver.py", {}, 404),
}


@pytest.mark.parametrize(("method", "path", "headers", "status"), REQUESTS.values(), ids=list(REQUESTS))
def test_who_is_answered(console, method, path, headers, status):
    response = httpx.request(method, console + path, headers=headers, timeout=60, trust_env=False)

    assert response.status_code == status
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_the_overview_is_an_event_stream(console):
    with httpx.stream("GET", f"{console}api/overview", timeout=60, trust_env=False) as response:
        first = json.loads(next(response.iter_lines()).removeprefix("data: "))

    assert (first["namespace"], first["current"], first["notices"]) == ("default", True, [])


def test_a_port_that_is_taken(server, console):
    port = urlsplit(console).port

    result = run_salver("console", f"--kubeconfig={server.kubeconfig()}", f"--port={port}")

    assert result.exit_code == 1
    assert f"cannot listen on port {port}: Address already in use" in result.stderr
