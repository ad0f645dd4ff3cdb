"""The agents of a predictor that balances its load, as processes in front of any servers."""

import json
from contextlib import ExitStack

import httpx
import pytest

from salver.local.ports import free_port
from tests.harness.agent import Agent
from tests.harness.scraping import samples_in
from tests.harness.waiting import wait_for


class BalancedPod:
    def __init__(self, name, folder, server_port, flags):
        self.name, self.sibling_port, self.report_port = name, free_port(), free_port()
        flags = ["--balance-load", f"--access-dir={folder / 'access'}", f"--siblings={folder / 'siblings'}", *flags]
        flags += [f"--sibling-port={self.sibling_port}", f"--report-port={self.report_port}"]
        self.agent = Agent(folder, server_port, *flags, env={"SALVER_POD_NAME": name})
        self.http = self.agent.http

    def metric(self, name, **labels):
        page = httpx.get(f"http://127.0.0.1:{self.report_port}/metrics", trust_env=False, verify=False).text
        samples = samples_in(page)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


class BalancedPods:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack

    def start(self, server_ports, *flags, **settings):
        """The first is the dispatcher."""
        (access := self.folder / "access").mkdir()
        (access / "token").write_text("token")
        (access / "settings.json").write_text(json.dumps(settings))
        pods = [BalancedPod(f"pod-{n}", self.folder, port, flags) for n, port in enumerate(server_ports)]
        (self.folder / "siblings").write_text("".join(f"127.0.0.1:{pod.sibling_port}\n" for pod in pods))
        for pod in pods:
            self._stack.enter_context(pod.agent)
        wait_for(lambda: all(pod.metric("salver_balancer_pods") == len(pods) for pod in pods))
        return pods


@pytest.fixture
def balanced_pods(tmp_path):
    with ExitStack() as stack:
        yield BalancedPods(tmp_path, stack)
