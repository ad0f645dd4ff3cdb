"""Requests in flight through the gateway, at little cost: a tiny server holds each one for a moment."""

import http.client
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.harness.waiting import wait_for

_HOLD_SECONDS = 0.05


class Load:
    """Callers that never pause, for the length of a block. An answer is its text, or what went wrong."""

    def __init__(self, cluster, name, namespace, callers=4):
        self.answers = []
        self._port, self._host = cluster.home.settings().gateway_port, f"{name}-{namespace}.localhost"
        self._callers = callers
        self._hurry_until = 0
        self._done = threading.Event()

    def __enter__(self):
        self._threads = ThreadPoolExecutor(self._callers)
        self._calls = [self._threads.submit(self._call) for _ in range(self._callers)]
        return self

    def __exit__(self, *_):
        self._done.set()
        self._threads.shutdown()
        for call in self._calls:
            call.result()

    def next(self, count):
        """How often each answer comes among the next requests, which are not held."""
        start = len(self.answers) + self._callers  # Those in flight were routed earlier.
        self._hurry_until = start + count
        wait_for(lambda: len(self.answers) >= start + count, timeout=240)
        return Counter(self.answers[start : start + count])

    def _call(self):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=90)) as connection:
            while not self._done.is_set():
                hold = 0 if len(self.answers) < self._hurry_until else _HOLD_SECONDS
                try:
                    connection.request("POST", "/", headers={"Host": self._host, "X-Hold": str(hold)})
                    response = connection.getresponse()
                    text = response.read().decode()
                    self.answers.append(text if response.status == 200 else f"status {response.status}")
                except (OSError, http.client.HTTPException) as error:
                    self.answers.append(repr(error))
                    connection.close()
