"""Everything that one activator does for one service."""

import asyncio
import logging
from collections.abc import Callable

from serving.http.errors import describe
from serving.http.pool import Pool
from serving.scale_to_zero.activator.backends import Backends
from serving.scale_to_zero.activator.claim import Claim
from serving.scale_to_zero.activator.queue import Queue
from serving.scale_to_zero.activator.relay import Relay
from serving.scale_to_zero.records import Target

log = logging.getLogger(__name__)

# Under the 330 s that the activator's pod is given to stop.
_GRACE_SECONDS = 320
_REBIND_SECONDS = 1


class ServiceProxy:
    def __init__(
        self, target: Target, host: str, queue: Queue, pool: Pool, make_claim: Callable[[Callable[[], None]], Claim]
    ) -> None:
        self.target = target
        self._host, self._pool = host, pool
        self.backends = Backends(target.key, queue, lambda: self.claim.is_held and self.target.asleep_at is None)
        self.claim: Claim = make_claim(self.backends.changed)
        self._relays: dict[int, Relay] = {}
        self._updated = asyncio.Event()
        self._ending: str | None = None

    def update(self, target: Target) -> None:
        self.target = target
        self.claim.idle_seconds = target.idle_seconds
        self.claim.refresh()
        self.backends.changed()
        self._updated.set()

    def withdraw(self) -> None:
        """The service is no longer ours to serve. Requests that are already at a pod may finish."""
        self.backends.close()
        self._ending = "withdrawn"
        self._updated.set()

    def drain(self) -> None:
        """The activator is stopping. It serves on until the proxies have heard."""
        self._ending = self._ending or "draining"
        self._updated.set()

    async def run(self) -> None:
        claiming = None
        async with asyncio.TaskGroup() as tasks:
            while not self._ending:
                self._updated.clear()
                if not await self._listen(tasks):
                    await asyncio.sleep(_REBIND_SECONDS)
                    continue
                # The first claim, an idle one, tells the manager that the ports are open.
                claiming = claiming or tasks.create_task(self.claim.run())
                await self._updated.wait()
            if claiming and self._ending == "withdrawn":
                claiming.cancel()
            quiet = 5 if self._ending == "draining" else 0
            await asyncio.gather(*(_close(relay, quiet) for relay in self._relays.values()))
            if claiming:
                claiming.cancel()

    async def _listen(self, tasks: asyncio.TaskGroup) -> bool:
        target = self.target
        for number in self._relays.keys() - {port.activator for port in target.ports}:
            tasks.create_task(_close(self._relays.pop(number), 0))
        for port in target.ports:
            relay = self._relays.get(port.activator) or Relay(self.backends, self.claim, self._pool)
            relay.pod_port, relay.wake_seconds = port.pod, target.wake_seconds
            if port.activator not in self._relays:
                try:
                    await relay.server.listen(self._host, port.activator)
                except OSError as error:
                    log.error("Cannot listen on port %d for %s: %s", port.activator, target.key, describe(error))
                    return False
                self._relays[port.activator] = relay
        return True


async def _close(relay: Relay, quiet: float) -> None:
    relay.close_idle_tunnels()
    await relay.server.drain(quiet, _GRACE_SECONDS)
