"""A kubelet's probes, from a process of their own: a thread would also time its wait for the load's interpreter lock.

Run it with a port. It probes until its input ends, and prints the seconds that the slowest probe took.
"""

import http.client
import select
import sys
import time

from salver.local.ports import LOOPBACK

_KUBELET = {"User-Agent": "kube-probe/1", "K-Network-Probe": "queue"}
_PAUSE_SECONDS = 0.05


def _probe(port: int) -> float:
    began = time.perf_counter()
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=60)
    connection.request("GET", "/readyz", headers=_KUBELET)
    if (status := connection.getresponse().status) != 200:
        sys.exit(f"A probe got {status}.")
    connection.close()
    return time.perf_counter() - began


if __name__ == "__main__":
    slowest = _probe(int(sys.argv[1]))
    print("probing", flush=True)
    while not select.select([sys.stdin], [], [], _PAUSE_SECONDS)[0]:
        slowest = max(slowest, _probe(int(sys.argv[1])))
    print(slowest)
