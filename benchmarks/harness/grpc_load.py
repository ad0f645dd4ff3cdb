"""Loading a model server's gRPC port with h2load, which sends one request over and over and cannot read answers."""

import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from benchmarks.harness.failure import Failure
from benchmarks.harness.models import MODEL_NAME, tables_for
from benchmarks.harness.program import Program
from benchmarks.harness.tables import Figure
from salver.local.ports import LOOPBACK
from serving.pod.server.protocols.grpc_messages import message

_METHOD = "/inference.GRPCInferenceService/ModelInfer"
_FRAMING_BYTES = 5
_MOST_CONNECTIONS = 4
_PROBES = 8


def load_grpc(server: Program, port: int, estimator: Any, callers: int, seconds: int) -> dict[str, Figure]:
    """Other requests during the load must get their own right answers. A failed call shows as one without a body."""
    tables, address = tables_for(estimator, rows=1), f"{LOOPBACK}:{port}"
    connections = min(callers, _MOST_CONNECTIONS)
    with (
        tempfile.TemporaryDirectory() as folder,
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as rpc,
    ):

        def ask(table: Any) -> int:
            data = rpc.unary_unary(_METHOD)(_request(table), timeout=20, wait_for_ready=True)
            answer = message("InferResponse").FromString(data)
            got = (
                np.frombuffer(b"".join(answer.raw_output_contents)).tolist() or answer.outputs[0].contents.fp64_contents
            )
            if not np.allclose(list(got), estimator.predict(table)):
                raise Failure(f"{server.name} gave a wrong answer: {answer}")
            return len(data) + _FRAMING_BYTES

        answer_bytes, request = ask(tables[0]), _request(tables[0])
        body, log = Path(folder, "body"), Path(folder, "log")
        body.write_bytes(len(request).to_bytes(_FRAMING_BYTES) + request)
        flags = [f"-c{connections}", f"-m{callers // connections}", f"-D{seconds}", f"-d{body}", f"--log-file={log}"]
        command = ["h2load", *flags, "-Hcontent-type: application/grpc", "-Hte: trailers", f"http://{address}{_METHOD}"]
        cpu_before = server.cpu_seconds()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as h2load:
            for table in tables[1 : 1 + _PROBES] if callers > 1 else ():
                time.sleep(seconds / _PROBES / 2)
                ask(table)
            output, _ = h2load.communicate()
        cpu, memory = server.cpu_seconds() - cpu_before, server.memory_mib()
        microseconds = [int(line.split()[2]) for line in log.read_text().splitlines()]

    found = re.search(r"(\d+) succeeded, 0 failed.*\((\d+)\) data", output, re.DOTALL)
    if not (found and microseconds) or int(found[2]) < int(found[1]) * answer_bytes:
        raise Failure(f"{server.name} did not answer every call: {output.strip()}")
    return {
        "CPU per request": Figure(cpu / int(found[1]), "s"),
        "Requests/s": Figure(int(found[1]) / seconds, "/s"),
        "p99": Figure(float(np.percentile(microseconds, 99)) / 1e6, "s"),
        "Memory": Figure(memory, "MiB"),
    }


def _request(table: Any) -> bytes:
    tensor = {"name": "input-0", "datatype": "FP64", "shape": table.shape, "contents": {"fp64_contents": table.ravel()}}
    return bytes(message("InferRequest")(model_name=MODEL_NAME, id="1", inputs=[tensor]).SerializeToString())
