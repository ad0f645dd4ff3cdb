"""A gRPC model that answers with its request."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from benchmarks.harness.program import CHECKOUT, Program
from salver.local.ports import LOOPBACK, free_port

METHOD = "/echo/Echo"


@contextmanager
def grpc_echo_server(folder: Path) -> Iterator[int]:
    """Its port. It runs as a process of its own."""
    port = free_port()
    command = [sys.executable, "-m", __name__, str(port)]
    with Program("the gRPC echo server", command, folder, {"PYTHONPATH": str(CHECKOUT)}) as server:
        server.wait_listening(port)
        yield port


def _serve(port: int) -> None:
    _, service, method = METHOD.split("/")
    handlers = {method: grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"{LOOPBACK}:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
