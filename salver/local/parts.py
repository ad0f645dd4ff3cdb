"""The running parts of a local cluster. If one fails all stop, in the reverse of the order in which they started."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Coroutine
from typing import Any

from salver.errors import UserError
from salver.local.components import Component, keep_current, keep_running
from salver.local.disk import with_lack_of_space
from salver.local.home import Home, RunState
from salver.local.ports import LOOPBACK, free_port
from serving.kube.errors import KubeError
from serving.kube.outage import OutageMonitor

log = logging.getLogger("supervisor")


class Parts(contextlib.AsyncExitStack):
    def __init__(self, home: Home, stop: asyncio.Event) -> None:
        super().__init__()
        self.home = home
        self.state = RunState(os.getpid(), mesh_port=free_port(), metrics_port=free_port())
        self._stop = stop

    def step(self, step: str) -> None:
        log.info(step)
        self.state.step = step
        self.home.publish(self.state)

    def launch(self, component: Component) -> None:
        self.run(keep_running(component, self.home, self.state))

    def launch_controller(self, component: Component, outages: OutageMonitor) -> None:
        self.run(keep_current(component, self.home, self.state, outages))

    def run(self, part: Coroutine[Any, Any, None]) -> None:
        self.push_async_callback(cancel, asyncio.create_task(self.stop_on_failure(part)))

    async def stop_on_failure(self, part: Coroutine[Any, Any, None]) -> None:
        """The first failure is the one to show."""
        try:
            await part
        except Exception as error:
            log.exception("Stopping the cluster")
            expected = isinstance(error, UserError | KubeError | OSError)
            failure = str(error) if expected else f"the supervisor failed; see {self.home.logs / 'supervisor.log'}"
            # The disk is looked at now, since etcd gives some space back when it stops.
            self.state.failure = self.state.failure or with_lack_of_space(failure, self.home)
            self._stop.set()


async def cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task], timeout=10)


async def until_listening(port: int) -> None:
    while True:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection(LOOPBACK, port)
            writer.close()
            return
        await asyncio.sleep(0.02)
