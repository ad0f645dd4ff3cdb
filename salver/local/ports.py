"""Loopback ports for programs that must be told which one to listen on."""

import random
import socket
from collections import deque

LOOPBACK = "127.0.0.1"

# Below the range from which Linux and macOS number outgoing connections, so that none of those takes a port
# between our choosing it and the program's binding it.
_RANGE = range(20000, 32000)
_random = random.SystemRandom()
_handed_out: set[int] = set()
_claims: deque[socket.socket] = deque()
_MOST_CLAIMS = 64


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A port that nothing listens on, and that has not been given lately to this process or another."""
    if len(_handed_out) > len(_RANGE) // 2:
        _handed_out.clear()
    while (port := _random.choice(_RANGE)) in _handed_out or not is_free(port) or not _claim(port):
        pass
    _handed_out.add(port)
    return port


def _claim(port: int) -> bool:
    """Holding the UDP port of that number tells other clusters on this machine that it is spoken for."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind((LOOPBACK, port))
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    if len(_claims) > _MOST_CLAIMS:
        _claims.popleft().close()
    return True
