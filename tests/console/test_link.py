"""The console's connection to a local cluster, whose state folder the test keeps in a supervisor's place."""

from contextlib import aclosing, contextmanager
from functools import partial
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from salver.console.link import Link
from salver.errors import UserError
from salver.local.home import Home, RunState, try_lock
from serving.kube.client import Client


@contextmanager
def supervised(home, server, phase):
    home.create()
    home.save(replace(home.settings(), api_port=urlsplit(server.url).port, gateway_port=8080))
    home.run.mkdir(exist_ok=True)
    home.publish(RunState(pid=0, phase=phase))
    with home.lock.open("a") as lock:
        assert try_lock(lock)
        yield


async def test_it_says_what_to_do_until_a_purged_cluster_is_running_again(api_server, tmp_path, monkeypatch):
    monkeypatch.setenv("SALVER_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("salver.console.link._CHECK_SECONDS", 0)
    home, connect = Home.current(), partial(Client.connect, api_server.kubeconfig())
    with supervised(home, api_server, "running"):
        link = Link(first := await connect(), connect)

    async with aclosing(link):
        await link.wait_for_loss()
        with pytest.raises(UserError, match="`salver up` starts it"):
            _ = link.client

        home.purge()
        await link.retry()
        assert (link.is_purged, "was purged" in link.outage) == (True, True)

        with supervised(home, api_server, "starting"):
            await link.retry()
        assert link.outage == "The local cluster is starting."

        with supervised(home, api_server, "running"):
            await link.retry()
        assert link.client is not first
