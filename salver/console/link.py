"""The console's connection to the API server, which is made again whenever it is lost."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

from salver.errors import UserError
from salver.local.endpoint import gateway_port_of
from salver.local.home import Home, Settings
from salver.local.ports import LOOPBACK
from serving.kube.client import Client
from serving.kube.errors import ApiError, KubeError, Unreachable

Connect = Callable[[], Awaitable[Client]]

_CHECK_SECONDS = 1
_ANSWER_SECONDS = 10


class Link:
    """`connect` reads the kubeconfig again."""

    def __init__(self, client: Client, connect: Connect) -> None:
        self._client = client
        self._connect = connect
        self._home = Home.current() if gateway_port_of(client) else None
        self.server = client.server
        self.outage = ""
        """What is wrong, and what to do about it. Empty while the API server answers."""

    @property
    def client(self) -> Client:
        """Raises UserError during an outage."""
        if self.outage:
            raise UserError(self.outage)
        return self._client

    @property
    def is_purged(self) -> bool:
        return self._home is not None and not self._home.exists

    @property
    def local_settings(self) -> Settings | None:
        """None on any other cluster."""
        with suppress(UserError):  # It is being purged, which the next check finds.
            return self._home.settings() if self._home else None
        return None

    async def wait_for_loss(self) -> None:
        """A watch that has lost its server tries again in silence, while the page would look current."""
        outages = self._client.transport.outages
        ended = outages.ended
        while not self.outage:
            await asyncio.sleep(_CHECK_SECONDS)
            self.outage = await self._check(self._client)
            if not self.outage and outages.ended != ended:
                self.outage = "The API server was away for a moment."

    async def retry(self) -> None:
        """Tries once to end the outage."""
        await asyncio.sleep(_CHECK_SECONDS)
        # A cluster on this machine that is made anew has another port and other credentials. A remote one keeps its
        # client, since its kubeconfig may run a plugin that asks the user to log in.
        if _is_on_loopback(self._client) and not self._local_outage():
            with suppress(KubeError):
                await self._adopt(await self._connect())
        self.outage = await self._check(self._client)

    async def aclose(self) -> None:
        await self._client.close()

    async def _adopt(self, fresh: Client) -> None:
        """Unless the kubeconfig has since been turned to some other cluster."""
        if gateway_port_of(fresh) if self._home else _is_on_loopback(fresh):
            self._client, fresh, self.server = fresh, self._client, fresh.server
        await fresh.close()

    async def _check(self, client: Client) -> str:
        if outage := self._local_outage():
            return outage
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await client.request("GET", "/api")
                if self.outage:
                    await _require_ready(client)
        except (Unreachable, TimeoutError):
            return (
                f"The API server at {client.server} does not answer. The console keeps trying."
                " If the cluster has moved, start `salver console` again."
            )
        except KubeError as error:
            return f"The API server refuses the console: {error}. If your login has ended, renew it."
        return ""

    def _local_outage(self) -> str:
        if self._home is None:
            return ""
        run = self._home.run_state() if self._home.is_running() else None
        if run and run.phase in ("starting", "running"):
            return "The local cluster is starting." if run.phase == "starting" else ""
        what = "was purged. `salver up` makes a new one" if self.is_purged else "is not running. `salver up` starts it"
        return f"The local cluster {what}, and this page then follows."


async def _require_ready(client: Client) -> None:
    """A server that is starting may forbid a list, or not know a kind yet. But a proxy may withhold this path."""
    try:
        await client.transport.send("GET", "/readyz")
    except ApiError as error:
        if error.code >= 500:
            raise Unreachable(str(error)) from error


def _is_on_loopback(client: Client) -> bool:
    return urlsplit(client.server).hostname in (LOOPBACK, "localhost", "::1")
