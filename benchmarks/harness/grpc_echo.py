"""A gRPC model that answers with its request."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import grpc

from benchmarks.harness.program import module_server
from salver.local.ports import LOOPBACK

METHOD = "/echo/Echo"


def grpc_echo_server(folder: Path) -> AbstractContextManager[int]:
    return module_server("the gRPC echo server", __name__, folder)


def _serve(port: int) -> None:
    _, service, method = METHOD.split("/")
    handlers = {method: grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"{LOOPBACK}:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
