"""Starting and stopping `salver model-server`, its log, and its workers."""

import json
import os
import signal
import socket
import subprocess
import time

import httpx
import psutil
import pytest

from salver.local.ports import free_port
from serving.pod.draining import DRAINING_AGENT, SERVER_QUIET_SECONDS
from tests.harness.model_server import running_model_server, server_command
from tests.harness.waiting import wait_for

SOURCE = """
import os

class Model:
    def predict(self, rows):
        return [VALUE, os.getpid()]

    def predict_proba(self, rows):
        return [[0, 1]]
"""


def save(folder, value):
    """A model that needs no library, so the server starts quickly. It answers with `value` and its process's id."""
    folder.mkdir(exist_ok=True, parents=True)
    (folder / "own.py").write_text(SOURCE.replace("VALUE", str(value)))
    (folder / "model.pkl").write_bytes(b"cown\nModel\n(tR.")


def test_one_model_takes_the_stock_arguments_and_keeps_callers_text_within_a_line(tmp_path):
    save(tmp_path / "export/3", 1)
    flags = ["--model_name=iris", "--framework=ONNX", "--nthread=1", "--event-loop=asyncio", "--unheard-of=1"]
    with (
        (tmp_path / ".log").open("w") as log,
        running_model_server(tmp_path, *flags, log=log, PREDICT_PROBA="True") as server,
    ):
        assert [server.predict(name, [[1]]).json() for name in ("iris", "export")] == [{"predictions": [[0, 1]]}] * 2
        sockets = psutil.Process(server.process.pid).connections()
        listening = {each.laddr for each in sockets if each.status == "LISTEN"}
        assert listening == {("127.0.0.1", server.http_port), ("127.0.0.1", server.grpc_port)}

        server.infer("iris", {"name": "x", "shape": [1, 1], "datatype": "FP32", "data": [1]}, id="\nFORGED\u2028FORGED")
        server.predict("a%0AFORGED", [[1]])
        server.change("a%0AFORGED%E2%80%A8FORGED", "load")
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(SERVER_QUIET_SECONDS - 1) == 0
    lines = (tmp_path / ".log").read_text().splitlines()
    assert sum("FORGED" in line for line in lines) == 4
    assert not any(line.startswith("FORGED") for line in lines)
    assert "Ignoring unknown flags: --unheard-of" in lines


def test_kserves_logging_settings_work_and_a_models_failure_is_logged(tmp_path):
    settings = pytest.importorskip("kserve.logging", reason="the kserve SDK needs Python 3.12 or older")
    save(tmp_path, "1 / int(rows[0, 0])")
    (tmp_path / ".logging.json").write_text(json.dumps(settings.KSERVE_LOG_CONFIG))
    with (
        (tmp_path / ".log").open("w") as log,
        running_model_server(tmp_path, f"--log_config_file={tmp_path}/.logging.json", log=log) as server,
    ):
        server.http.headers["x-request-id"] = "abc"
        assert [server.predict("model", [[value]]).status_code for value in (1, 0)] == [200, 500]
        wait_for(lambda: '"POST /v1/models/model:predict HTTP/1.1" 500' in (tmp_path / ".log").read_text())
    text = (tmp_path / ".log").read_text()
    assert "kserve.trace requestId: 'abc'" in text
    assert "\n  ZeroDivisionError: division by zero" in text
    assert "Logging error" not in text


@pytest.mark.disruptive
@pytest.mark.xdist_group("mostly_waiting")
def test_after_sigterm_it_serves_for_as_long_as_an_agent_says_that_it_may_need_it(tmp_path):
    save(tmp_path, 1)
    with running_model_server(tmp_path, "--workers=3") as server:
        server.process.terminate()
        past_quiet = time.monotonic() + SERVER_QUIET_SECONDS + 0.5

        def probe():
            server.http.get("/v2/health/live", headers={"user-agent": DRAINING_AGENT.decode()})
            return time.monotonic() > past_quiet

        wait_for(probe, pause=0.5)
        assert server.http.get("/v2/health/ready").is_success, "a worker has left before the others"
        answer = server.predict("model", [[0]])
        assert (answer.json()["predictions"][0], answer.headers["connection"]) == (1, "close")

        def is_gone_despite_probes():
            try:
                server.http.get("/v2/health/ready")
            except httpx.TransportError:
                return True

        wait_for(is_gone_despite_probes, timeout=2 * SERVER_QUIET_SECONDS, pause=0.2)
        assert server.process.wait(30) == 0


def test_workers_hold_the_same_models_and_count_together(tmp_path):
    save(tmp_path / "first", 1)
    with running_model_server(tmp_path, "--workers=2") as server:
        server.http.headers["connection"] = "close"
        asked = []

        def from_both(name):
            answers = {}
            while len(answers) < 2:
                value, process = server.predict(name, [[0]]).json()["predictions"]
                answers[process] = value
                assert len(asked) < 500
                asked.append(name)
            return list(answers.values())

        assert from_both("first") == [1, 1]
        for value in (2, 3):
            save(tmp_path / "second", value)
            assert server.change("second", "load").is_success
            assert from_both("second") == [value, value]
        count = f'request_predict_seconds_count{{model_name="second"}} {asked.count("second")}.0'
        assert count in server.http.get("/metrics").text

        assert [server.change("second", "unload").status_code for _ in range(2)] == [200, 404]
        assert {server.predict("second", [[0]]).status_code for _ in range(20)} == {404}
        assert list(server.index()) == ["first"]

        workers = psutil.Process(server.process.pid).children()
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(SERVER_QUIET_SECONDS - 1) == 0
        assert not any(worker.is_running() for worker in workers)


def exit_message(tmp_path, grpc_port, *flags, **environment):
    result = subprocess.run(
        server_command(tmp_path, free_port(), grpc_port, "--bind_address=127.0.0.1", *flags),
        env=os.environ | {"SALVER_TERMINATION_LOG": str(tmp_path / ".message")} | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == (tmp_path / ".message").read_text()
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_folder_without_a_model_stops_it_with_the_cause(tmp_path, workers):
    (tmp_path / "weights.pt").touch()
    assert f"{tmp_path} holds only weights.pt" in exit_message(tmp_path, free_port(), f"--workers={workers}")


def test_in_a_pod_it_is_not_ready_without_a_model_for_its_own_name(tmp_path):
    save(tmp_path / "a", 1)
    save(tmp_path / "b", 2)
    cause = exit_message(tmp_path, free_port(), "--model_name=price", KUBERNETES_SERVICE_HOST="127.0.0.1")
    assert cause.startswith("Cannot load model price")
    assert "a, b, and none of its folders is called price" in cause


@pytest.mark.parametrize("workers", [1, 2])
def test_a_busy_port_stops_it_with_the_cause(tmp_path, workers):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        assert exit_message(tmp_path, port, f"--workers={workers}").startswith(f"Cannot listen on 127.0.0.1:{port}")
