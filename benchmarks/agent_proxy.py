"""What the agent's proxy adds to a request, alone and with the payload logger."""

import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from benchmarks.harness.echo import echo_server
from benchmarks.harness.failure import Failure
from benchmarks.harness.program import SALVER, Program
from benchmarks.harness.tables import Figure, cell, table
from salver.local.ports import LOOPBACK, free_port

_BODY = b'{"instances": [[6.8, 2.8, 4.8, 1.4]]}'
_REQUEST = b"POST /v1/models/m:predict HTTP/1.1\r\nhost: m\r\ncontent-length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
_TURN = 100


@contextmanager
def agent(folder: Path, server_port: int, *flags: str) -> Iterator[int]:
    port = free_port()
    command = [*SALVER, "agent", f"--port={port}", f"--component-port={server_port}", "--log-marshaller-port=0", *flags]
    with Program("the agent", command, folder, {"SALVER_BIND_ADDRESS": LOOPBACK}) as program:
        program.wait_listening(port)
        yield port


def round_trip(connection: socket.socket) -> float:
    began = time.perf_counter()
    connection.sendall(_REQUEST)
    answer = connection.recv(4096)
    seconds = time.perf_counter() - began
    if not (answer.startswith(b"HTTP/1.1 200") and answer.endswith(_BODY)):
        raise Failure(f"the proxy gave a wrong answer: {answer[:300]!r}")
    return seconds


@click.command(help=__doc__)
@click.option("--requests", type=click.IntRange(_TURN), default=5000, show_default=True, help="To each target.")
def main(requests: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, sink = (stack.enter_context(echo_server(folder)) for _ in range(2))
        plain = stack.enter_context(agent(folder, server))
        logging = stack.enter_context(agent(folder, server, f"--log-url=http://{LOOPBACK}:{sink}"))
        times: dict[socket.socket, list[float]] = {
            stack.enter_context(socket.create_connection((LOOPBACK, port))): [] for port in (server, plain, logging)
        }
        # The targets take turns, so that noise falls on all alike.
        for _ in range(requests // _TURN):
            for connection, samples in times.items():
                samples += (round_trip(connection) for _ in range(_TURN))
    direct, proxied, logged = map(statistics.median, times.values())
    rows = {"Alone": proxied - direct, "With the payload logger": logged - direct}
    print(table(["", "The proxy adds"], ([label, cell(Figure(seconds, "s"))] for label, seconds in rows.items())))


if __name__ == "__main__":
    main()
