"""The same agent beside a real MLServer, which needs an environment of its own.

SALVER_TEST_MLSERVER names its `mlserver` program. Without that, uv builds the environment in the user's cache.
"""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from salver.local.ports import free_port
from tests.harness.agent import Agent, Program, constant_model, list_models, tar
from tests.harness.model_pods import CRASHES_ON_LOAD, entry, grpc_predict
from tests.harness.probes import probe_command
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.peer


@pytest.fixture(scope="module")
def mlserver_command():
    if named := os.environ.get("SALVER_TEST_MLSERVER"):
        return [Path(named)]
    if not (uv := shutil.which("uv")):
        pytest.skip("MLServer needs uv, or SALVER_TEST_MLSERVER")
    # A pickle wants the scikit-learn that wrote it.
    extras = ["--with=mlserver-sklearn==1.7.1", f"--with=scikit-learn=={version('scikit-learn')}"]
    extras.append("--with=uvloop<0.22")  # Its workers crash on a later one.
    command = [uv, "tool", "run", f"--python={sys.executable}", "--from=mlserver==1.7.1", *extras, "mlserver"]
    built = subprocess.run([*command, "--version"], capture_output=True, text=True, check=False)
    if built.returncode:
        pytest.skip(f"uv cannot install MLServer: {built.stderr[-300:]}")
    return command


def settings_of(port, tmp_path):
    return {
        "MLSERVER_HOST": "127.0.0.1",
        "MLSERVER_HTTP_PORT": str(port),
        "MLSERVER_GRPC_PORT": str(free_port()),
        "MLSERVER_METRICS_PORT": str(free_port()),
        "MLSERVER_METRICS_DIR": str(tmp_path / "metrics"),
        "MLSERVER_ENVIRONMENTS_DIR": str(tmp_path / "environments"),
        "MLSERVER_PARALLEL_WORKERS": "0",
        "MLSERVER_MODEL_IMPLEMENTATION": "mlserver_sklearn.SKLearnModel",
    }


def bundle(file_server, name, content):
    described = json.dumps({"implementation": "mlserver_sklearn.SKLearnModel"}).encode()
    return file_server.put(name, tar({"model.joblib": content, "model-settings.json": described}), "application/gzip")


def predict(program, name):
    tensor = {"name": "x", "shape": [1, 1], "datatype": "FP32", "data": [0]}
    response = program.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]})
    return response.json()["outputs"][0]["data"][0] if response.is_success else None


def test_the_startup_probe_follows_a_model_that_names_itself(mlserver_command, tmp_path, running):
    models, port = tmp_path / "models", free_port()
    models.mkdir()
    (models / "model.joblib").write_bytes(constant_model(1))
    (models / "model-settings.json").write_text(json.dumps({"name": "other"}))
    settings = settings_of(port, tmp_path) | {"MLSERVER_MODEL_NAME": "iris"}
    server = running(Program([*mlserver_command, "start", models], port, "/v2", tmp_path / "log", settings))
    probe = probe_command("mlserver", f"127.0.0.1:{port}")
    wait_for(lambda: subprocess.call(probe) == 0)

    # A model that fails to load is dropped likewise.
    server.http.post("/v2/repository/models/other/unload").raise_for_status()
    assert server.http.get("/v2/health/ready").is_success
    assert subprocess.call(probe) == 1


def test_mlserver_serves_many_models_and_gets_them_back_after_a_restart(
    mlserver_command, tmp_path, file_server, running
):
    models, configs, port = tmp_path / "models", tmp_path / "configs", free_port()
    models.mkdir()
    settings = settings_of(port, tmp_path) | {"MLSERVER_LOAD_MODELS_AT_STARTUP": "false"}
    server = Program([*mlserver_command, "start", models], port, "/v2/health/live", tmp_path / "log", settings)

    one, two, three = (bundle(file_server, str(number), constant_model(number)) for number in (1, 2, 3))
    list_models(configs, a=one, b=two, c=one)
    # The agent starts first, as it usually does in a pod.
    agent = running(Agent(tmp_path, port, "--enable-puller", "--config-dir", configs, "--model-dir", models))
    running(server)
    wait_for(agent.is_ready)
    assert [predict(server, name) for name in "abc"] == [1, 2, 1]

    list_models(configs, a=three, b=bundle(file_server, "bad", b"not a pickle"))
    wait_for(lambda: agent.states() == {"a": "Loaded", "b": "LoadFailed"} and predict(server, "c") is None)
    assert [predict(server, name) for name in "ab"] == [3, 2]

    server.kill()
    server.start()
    wait_for(lambda: [predict(server, name) for name in "abc"] == [3, 2, None])


def test_mlserver_loads_on_demand_by_what_the_models_declare(mlserver_command, model_pods, file_server):
    """With a worker process and a port of its own for gRPC, as its runtime has it."""
    grpc_ports = {}

    def mlserver(models):
        settings = settings_of(port := free_port(), models.parent)
        settings |= {"MLSERVER_LOAD_MODELS_AT_STARTUP": "false", "MLSERVER_PARALLEL_WORKERS": "1"}
        grpc_ports[port] = settings["MLSERVER_GRPC_PORT"]
        return Program([*mlserver_command, "start", models], port, "/v2/health/live", models.parent / "log", settings)

    def flags(server):
        return [f"--entrance-port={free_port()},{free_port()}", f"--other-port={grpc_ports[server.port]}"]

    uris = [bundle(file_server, str(number), constant_model(number)) for number in range(9)]
    model_pods.list(*(models := [entry(f"m{n}", uris[n], "200Mi", checked=True) for n in range(8)]))
    first, second = pods = model_pods.start("p", "q", server=mlserver, flags=flags)
    assert [[predict(pod.agent, f"m{n}") for n in range(8)] for pod in pods] == [list(range(8))] * 2
    port = next(flag for flag in first.agent.command if "--entrance-port" in str(flag)).partition(",")[2]
    assert [grpc_predict(port, f"m{n}") for n in range(8)] == list(range(8))
    assert ([len(pod.loaded()) for pod in pods], first.cache()["is_measured"]) == ([2, 2], False)

    home, bad = model_pods.home("m7"), entry("bad", bundle(file_server, "bad", CRASHES_ON_LOAD))
    model_pods.list(*models[:7], entry("m7", uris[8], "200Mi", previous=models[7]["modelSpec"]), bad)
    wait_for(lambda: home.agent.states()["m7"] == "Loaded" and second.agent.states()["bad"] == "CrashedServer")
    wait_for(lambda: [predict(second.agent, f"m{n}") for n in range(8)] == [*range(7), 8])
