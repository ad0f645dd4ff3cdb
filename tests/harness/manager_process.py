"""`salver manager` as a real process, forked from one that has done its imports, which are most of a start."""

import multiprocessing
import os
import signal

import httpx

from salver.local.ports import free_port
from tests.harness.manager_entry import run_manager
from tests.harness.scraping import samples_in
from tests.harness.waiting import wait_for

_FORKS = multiprocessing.get_context("forkserver")
# A child also imports the main module of this process, which is pytest's.
_FORKS.set_forkserver_preload(["pytest", "salver.manager.main"])


class ManagerProcess:
    """A context manager for one process. Every port is on loopback."""

    def __init__(self, server, *flags, kubeconfig=None, cert_dir=None, env=None):
        self.webhook_port, self.probe_port, self.metrics_port = free_port(), free_port(), free_port()
        self.log_file = server.folder / f"manager-{self.webhook_port}.log"
        self._arguments = [
            f"--kubeconfig={kubeconfig or server.kubeconfig('manager')}",
            "--webhook-host=127.0.0.1",
            f"--webhook-port={self.webhook_port}",
            f"--webhook-cert-dir={cert_dir or server.pki.server.folder}",
            f"--health-probe-addr=127.0.0.1:{self.probe_port}",
            f"--metrics-addr=127.0.0.1:{self.metrics_port}",
            "--debugging-snapshot-enabled",
            *flags,
        ]
        self._env = {"POD_NAMESPACE": "kserve", "CLUSTER_DOMAIN": "cluster.local", **(env or {})}
        self._http = httpx.Client(trust_env=False, timeout=60, verify=False)
        self._clock_lead = _FORKS.RawValue("d")
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        self._http.close()

    def spawn(self):
        self.log_file.touch()
        arguments = (self._arguments, self._env, self.log_file, self._clock_lead)
        self._process = _FORKS.Process(target=run_manager, args=arguments, daemon=True)
        self._process.start()
        return self

    def start(self):
        self.spawn().wait_ready()

    def wait_ready(self):
        wait_for(self._ready, 180, "the manager to be ready")

    def send_signal(self, number):
        if self._process.is_alive():
            os.kill(self._process.pid, number)

    def exit_status(self):
        """Waits for the end."""
        self._process.join(90)
        assert self._process.exitcode is not None, "the manager is still running"
        return self._process.exitcode

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.send_signal(how)
        return self.exit_status()

    def advance_clock(self, seconds):
        """The clock by which it holds the Lease."""
        self._clock_lead.value += seconds

    def log(self):
        return self.log_file.read_text()

    def probe(self, path):
        return self._http.get(f"http://127.0.0.1:{self.probe_port}{path}")

    def get(self, path):
        """From the metrics port."""
        return self._http.get(f"http://127.0.0.1:{self.metrics_port}{path}")

    def samples(self):
        return samples_in(self.get("/metrics").text)

    def metric(self, metric, /, **labels):
        """The sum of the samples that have those labels."""
        found = [each.value for each in self.samples() if each.name == metric and labels.items() <= each.labels.items()]
        assert found, f"no sample of {metric} has the labels {labels}"
        return sum(found)

    def _ready(self):
        if not self._process.is_alive():
            raise RuntimeError(f"the manager exited with {self._process.exitcode}:\n{self.log()[-5000:]}")
        try:
            return self.probe("/readyz").is_success
        except httpx.TransportError:
            return False
