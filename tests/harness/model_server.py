"""`salver model-server` as a process, and the clients that people call it with."""

import contextlib
import importlib
import itertools
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import httpx
import pytest

from salver.local.ports import free_port
from tests.harness.waiting import wait_for

_numbers = itertools.count()


def triton_module(protocol):
    """Triton's client and the kserve SDK both register the protocol's messages, which one process allows only once."""
    from google.protobuf import descriptor_pool

    with mock.patch.object(descriptor_pool, "Default", return_value=descriptor_pool.DescriptorPool()):
        return importlib.import_module(f"tritonclient.{protocol}")


def server_command(folder, http_port, grpc_port, *flags):
    ports = [f"--http_port={http_port}", f"--grpc_port={grpc_port}"]
    return [sys.executable, "-m", "salver", "model-server", f"--model_dir={folder}", *ports, *flags]


@dataclass
class ModelServer:
    folder: Path
    http_port: int
    grpc_port: int
    process: subprocess.Popen
    http: httpx.Client

    def add(self, save):
        """Load what `save` writes into a new folder, and return the model's name."""
        (folder := self.folder / f"model-{next(_numbers)}").mkdir()
        save(folder)
        response = self.change(folder.name, "load")
        assert response.status_code == 200, response.text
        return folder.name

    def add_pickle(self, model):
        import cloudpickle

        return self.add(lambda folder: (folder / "model.pkl").write_bytes(cloudpickle.dumps(model)))

    def change(self, name, verb):
        return self.http.post(f"/v2/repository/models/{name}/{verb}", json={})

    def predict(self, name, instances, **others):
        return self.http.post(f"/v1/models/{name}:predict", json={"instances": instances, **others})

    def infer(self, name, *inputs, **others):
        return self.http.post(f"/v2/models/{name}/infer", json={"inputs": inputs, **others})

    def index(self, **body):
        return {entry.pop("name"): entry for entry in self.http.post("/v2/repository/index", json=body).json()}

    @cached_property
    def triton_grpc(self):
        options = [("grpc.enable_http_proxy", 0)]
        return triton_module("grpc").InferenceServerClient(f"127.0.0.1:{self.grpc_port}", channel_args=options)

    @cached_property
    def triton_http(self):
        return triton_module("http").InferenceServerClient(f"127.0.0.1:{self.http_port}")


@contextlib.contextmanager
def running_model_server(folder, *flags, log=None, **environment):
    http_port, grpc_port = free_port(), free_port()
    process = subprocess.Popen(
        server_command(folder, http_port, grpc_port, *flags),
        env=os.environ | {"SALVER_BIND_ADDRESS": "127.0.0.1"} | environment,
        stdout=log or subprocess.DEVNULL,
        stderr=log,
    )

    def is_ready():
        if process.poll() is not None:
            pytest.fail(f"the server exited with {process.returncode}")
        with contextlib.suppress(httpx.TransportError):
            return http.get("/v2/health/ready").is_success

    try:
        limits = httpx.Limits(max_connections=None)
        with httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=90, trust_env=False, limits=limits) as http:
            wait_for(is_ready, timeout=180)
            yield ModelServer(folder, http_port, grpc_port, process, http)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def model_server(tmp_path_factory):
    """It starts empty, and tests add their own models."""
    flags = ("--max_waiting_requests=40", "--max_asyncio_workers=1", "--max_body_bytes=4000000")
    with running_model_server(tmp_path_factory.mktemp("models"), *flags) as server:
        yield server
        for client in ("triton_grpc", "triton_http"):
            if client in vars(server):
                getattr(server, client).close()
