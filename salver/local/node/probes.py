"""The actions of probes and lifecycle hooks, and the timing of a probe."""

import asyncio
import time
from asyncio.subprocess import DEVNULL
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

from salver.local.gateway.backends import container_port
from salver.local.node.launch import Launch
from salver.local.ports import LOOPBACK
from salver.local.processes import terminate
from serving.kube.objects import Manifest
from serving.kube.shapes import Pod

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")

_SHORTEST_INTERVAL = 0.05


def probed_port(action: Manifest, pod: Pod) -> int | None:
    target = action.get("httpGet") or action.get("tcpSocket") or action.get("grpc")
    return container_port(pod, target["port"]) if target else None


@dataclass(frozen=True)
class Prober:
    pod: Pod
    launch: Launch

    async def until_passing(self, probe: Manifest, on_failure: Callable[[str], object], *, give_up: bool) -> bool:
        """Return True once the probe passes or, with `give_up`, False after its `failureThreshold`.

        It is tried far more often than its period says, so that a pod is Ready as soon as it can be.
        Only one failure in each period counts.
        """
        started, counted, passes = time.monotonic(), 0, 0
        while not (give_up and counted >= probe["failureThreshold"]):
            failure = await self.attempt(probe, probe["timeoutSeconds"])
            passes = 0 if failure else passes + 1
            if passes >= probe["successThreshold"]:
                return True
            waited = time.monotonic() - started
            if failure and waited >= (counted + 1) * probe["periodSeconds"]:
                counted += 1
                on_failure(failure)
            floor = 0.5 if "exec" in probe else _SHORTEST_INTERVAL
            await asyncio.sleep(min(max(floor, waited / 100), probe["periodSeconds"]))
        return False

    async def until_failing(self, probe: Manifest, on_failure: Callable[[str], object]) -> None:
        failures = 0
        while failures < probe["failureThreshold"]:
            await asyncio.sleep(probe["periodSeconds"])
            if failure := await self.attempt(probe, probe["timeoutSeconds"]):
                on_failure(failure)
            failures = failures + 1 if failure else 0

    async def attempt(self, action: Manifest, timeout: float | None) -> str | None:
        """Why the action failed, or None."""
        try:
            async with asyncio.timeout(timeout):
                if "exec" in action:
                    return await self._execute(action["exec"]["command"])
                if "sleep" in action:
                    await asyncio.sleep(action["sleep"]["seconds"])
                    return None
                return await self._call(action)
        except TimeoutError:
            return f"no answer within {timeout} s"
        except (OSError, ValueError, aiohttp.ClientError) as error:
            return str(error)

    async def _execute(self, command: list[str]) -> str | None:
        process = await self.launch.spawn(self.launch.remap.arguments(command), DEVNULL)
        try:
            return f"{command[0]} exited with code {code}" if (code := await process.wait()) else None
        finally:
            await terminate(process, grace=0)

    async def _call(self, action: Manifest) -> str | None:
        declared = probed_port(action, self.pod)
        if declared is None or (port := self.launch.remap.ports.get(declared)) is None:
            return "the pod has no such port"
        try:
            _, writer = await asyncio.open_connection(LOOPBACK, port)
        except ConnectionRefusedError:
            return f"connection refused on port {declared}, which is {LOOPBACK}:{port} on this machine"
        writer.close()
        if not (get := action.get("httpGet")):
            return None

        headers = {"User-Agent": "kube-probe/1.34"}
        headers |= {each["name"]: each["value"] for each in get.get("httpHeaders", ())}
        url = f"{get['scheme'].lower()}://{LOOPBACK}:{port}/{get.get('path', '').removeprefix('/')}"
        async with (
            aiohttp.ClientSession() as session,
            session.get(url, headers=headers, ssl=False, allow_redirects=False) as response,
        ):
            return f"HTTP probe failed with statuscode: {response.status}" if response.status >= 400 else None
