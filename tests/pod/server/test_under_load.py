"""Limits, slow models and many callers, over real sockets."""

import gzip
import json
import os
import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.harness.waiting import wait_for


def tenfold(server):
    from sklearn.linear_model import LinearRegression

    return server.add_pickle(LinearRegression().fit([[0], [1]], [0, 10]))


def held_model(server, pipe):
    """Its first call lasts until the pipe is closed. It answers with every value that it has been given."""

    class Held:
        def __init__(self):
            self.seen = []

        def predict(self, rows):
            if not self.seen:
                pipe.read_bytes()
            self.seen.append(int(rows[0, 0]))
            return [self.seen]

    os.mkfifo(pipe)
    return server.add_pickle(Held())


def send(server, name, value):
    body = json.dumps({"instances": [[value]]})
    caller = socket.create_connection(("127.0.0.1", server.http_port))
    caller.sendall(f"POST /v1/models/{name}:predict HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
    return caller


def metric(server, sample):
    return float(server.http.get("/metrics").text.partition(f"\n{sample} ")[2].partition("\n")[0])


def cancelled(server):
    return metric(server, 'salver_model_server_requests_total{outcome="cancelled"}')


def test_a_slow_model_holds_up_only_its_own_callers_and_works_for_none_that_left(model_server, tmp_path):
    server = model_server
    slow, other, before = held_model(server, tmp_path / "pipe"), tenfold(server), cancelled(server)
    with send(server, slow, 1), (tmp_path / "pipe").open("wb"):
        with ExitStack() as stack:
            callers = [stack.enter_context(send(server, slow, 2)) for _ in range(41)]
            (refused,), _, _ = select.select(callers, [], [], 60)
            assert re.match(rb"HTTP/1.1 503 .*retry-after: 5.*40 requests already wait", refused.recv(999), re.DOTALL)
            assert server.http.get("/v2/health/ready").is_success
            assert server.predict(other, [[3]]).json() == {"predictions": [pytest.approx(30)]}
        wait_for(lambda: cancelled(server) == before + 40)
    assert server.predict(slow, [[4]]).json() == {"predictions": [[1, 4]]}


def test_large_requests_for_a_slow_model_leave_the_memory_for_bodies_to_others(model_server, tmp_path):
    slow = held_model(model_server, tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        call = threads.submit(model_server.predict, slow, [[1]], padding=" " * 3_000_000)
        with (tmp_path / "pipe").open("wb"):
            assert metric(model_server, "salver_model_server_held_bytes") < 1_000_000
        assert call.result().json() == {"predictions": [[1]]}


def test_each_of_many_callers_gets_its_own_answer(model_server):
    name = tenfold(model_server)

    def ask(number):
        rows = [[None if number % 7 == 0 else number]] * (1 + number % 3)
        return model_server.predict(name, rows).json().get("predictions")

    with ThreadPoolExecutor(16) as callers:
        answers = list(callers.map(ask, range(300)))
    assert answers == [None if n % 7 == 0 else [pytest.approx(10 * n)] * (1 + n % 3) for n in range(300)]


def test_answers_keep_their_order_on_one_connection(model_server):
    name = tenfold(model_server)
    with send(model_server, name, 1) as caller, caller.makefile("rb") as answers:
        caller.sendall(b"GET /v2/health/live HTTP/1.1\r\n\r\nnonsense\r\n\r\n")
        assert re.findall(rb'\{"(\w+)"', answers.read()) == [b"predictions", b"live", b"error"]


def test_a_large_request_is_answered_and_a_larger_one_refused(model_server):
    name = tenfold(model_server)
    rows = np.arange(100_000).reshape(-1, 1)
    np.testing.assert_allclose(
        model_server.predict(name, rows.tolist()).json()["predictions"], 10 * rows[:, 0], atol=1e-6
    )
    assert "row 100000, holds 'x'" in model_server.predict(name, [*rows.tolist(), ["x"]]).text

    path, post = f"/v1/models/{name}:predict", model_server.http.post
    refusals = [
        post(path, content=b" " * 4_000_001),
        post(path, content=gzip.compress(b" " * 4_000_001), headers={"content-encoding": "gzip"}),
        post(path, content=b'{"instances": [%b[0]]}' % (b"[0]," * 250_000)),
    ]
    assert [(each.status_code, each.json()["error"].partition("limit of ")[2]) for each in refusals] == [
        *[(413, "4000000 bytes")] * 2,
        (413, "250000 values"),
    ]


def test_a_model_that_exits_fails_only_its_request(model_server):
    class Quitter:
        def predict(self, rows):
            raise SystemExit(3)

    response = model_server.predict(model_server.add_pickle(Quitter()), [[0]])
    assert (response.status_code, "SystemExit: 3" in response.text) == (500, True)
    assert model_server.http.get("/v2/health/live").is_success
