"""One container of a pod: started, probed, restarted and stopped."""

import asyncio
import contextlib
import datetime
import os
import signal
import time
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from configmap.quantity import parse_quantity
from salver.local.node.code_files import drop_stale_bytecode
from salver.local.node.errors import CannotPull, CannotStart
from salver.local.node.images import Image, image_of
from salver.local.node.inputs import Inputs, record_inputs, source_digests
from salver.local.node.launch import Launch, Sandbox, prepare_launch
from salver.local.node.logs import Log
from salver.local.node.probes import Prober
from salver.local.processes import signal_group, terminate
from serving.api.containers import resources_of
from serving.kube.objects import Manifest, format_time
from serving.kube.rates import doubling
from serving.kube.shapes import Pod, RestartPolicy

_LONGEST_BACK_OFF = 60


def timestamp() -> str:
    return format_time(datetime.datetime.now(datetime.UTC))


@dataclass(frozen=True)
class PodContext:
    """What a container needs from its pod."""

    sandbox: Sandbox
    manifest: Callable[[], Pod]
    pull: Callable[[Manifest, Image], Awaitable[Path]]
    grace: Callable[[], float]
    cluster_is_stopping: Callable[[], bool]
    changed: Callable[[], object]
    record: Callable[[Literal["Normal", "Warning"], str, str], object]


class Container:
    def __init__(self, spec: Manifest, policy: RestartPolicy, pod: PodContext) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.policy = policy
        self.process: Process | None = None
        self.log: Log | None = None
        self.previous_log: Log | None = None
        self.ready = False
        self.started = asyncio.Event()
        self.state: Manifest = {"waiting": {"reason": "ContainerCreating"}}
        self._pod = pod
        self._last_state: Manifest = {}
        self._runs = 0
        self._out_of_memory = False
        limit = resources_of(spec, "limits").get("memory")
        self._memory_limit = int(parse_quantity(limit)) if limit else 0

    def status(self) -> Manifest:
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "ready": self.ready,
            "started": self.started.is_set(),
            "restartCount": max(self._runs - 1, 0),
            "state": self.state,
            "lastState": self._last_state,
        } | ({"containerID": f"process://{self.process.pid}"} if self.process else {})

    def enforce_limit(self, used: int) -> None:
        if self.process and 0 < self._memory_limit < used:
            self._out_of_memory = True
            signal_group(self.process, signal.SIGKILL)

    async def run(self) -> bool:
        """Until the restart policy lets it end; then, whether it succeeded. Cancelling stops it gracefully."""
        failures = 0
        while True:
            launch = await self._prepare()
            began = time.monotonic()
            ended = await self._run_once(launch)
            succeeded = not ended["exitCode"]
            if self.policy == "Never" or (self.policy == "OnFailure" and succeeded):
                self._enter({"terminated": ended})
                return succeeded

            self._last_state = {"terminated": ended}
            failures = 1 if time.monotonic() - began > _LONGEST_BACK_OFF else failures + 1
            if failures == 1:
                self._enter({"terminated": ended})
                await asyncio.sleep(0.5)
            else:
                delay = doubling(failures - 1, 1, _LONGEST_BACK_OFF)
                message = f"back-off {delay:g}s restarting failed container={self.name}"
                self._enter({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
                self._pod.record("Warning", "BackOff", f"Back-off restarting failed container {self.name}")
                await asyncio.sleep(delay)

    async def _prepare(self) -> Launch:
        attempts = 0
        while True:
            try:
                image = image_of(self.spec)
                python = await self._pod.pull(self.spec, image)
                launch = prepare_launch(self.spec, self._pod.manifest(), image, python, self._pod.sandbox)
                await self._record_inputs(launch)
                return launch
            except (CannotStart, OSError) as error:
                state = {"waiting": {"reason": getattr(error, "reason", CannotStart.reason), "message": str(error)}}
                if state != self.state:
                    self._enter(state)
                    self._pod.record("Warning", "Failed", str(error))
                await asyncio.sleep(doubling(attempts, 5, 300) if isinstance(error, CannotPull) else 0.5)
                attempts += 1

    async def _record_inputs(self, launch: Launch) -> None:
        """Before the process starts, so that an edit in between is one too many and never one too few."""
        sandbox = self._pod.sandbox
        digests = source_digests(self.spec, self._pod.manifest(), sandbox.lookup)
        files = await asyncio.to_thread(launch.code.digests)
        await asyncio.to_thread(drop_stale_bytecode, files)
        record_inputs(sandbox.folder, self.name, Inputs(launch.code, files | digests))

    async def _run_once(self, launch: Launch) -> Manifest:
        """Returns the `terminated` state."""
        self._runs += 1
        self._out_of_memory = False
        if self.previous_log:
            self.previous_log.discard()
        log = Log(self._pod.sandbox.folder / "logs" / self.name / f"{self._runs}.log")
        self.previous_log, self.log = self.log, log
        started_at = timestamp()
        output = await log.open()
        try:
            process = await launch.spawn(launch.command, output)
        except (OSError, ValueError) as error:
            message = f"cannot run {launch.command[0]} on this machine: {error}"
            return {"exitCode": 128, "reason": "StartError", "message": message, "finishedAt": timestamp()}
        finally:
            os.close(output)

        self.process = process
        self._enter({"running": {"startedAt": started_at}})
        self._pod.record("Normal", "Started", f"Started container {self.name}")
        await self._supervise(process, Prober(self._pod.manifest(), launch))

        code = await process.wait()
        code = 128 - code if code < 0 else code
        reason = "OOMKilled" if self._out_of_memory else "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": reason, "startedAt": started_at, "finishedAt": timestamp()}
        message = await self._termination_message(launch, log, code)
        return ended | ({"message": message} if message else {})

    async def _supervise(self, process: Process, prober: Prober) -> None:
        """Return with the process gone: it exited, failed a probe that is fatal, or was stopped."""
        exited, unhealthy = asyncio.create_task(process.wait()), asyncio.create_task(self._probe(prober))
        try:
            await asyncio.wait((exited, unhealthy), return_when=asyncio.FIRST_COMPLETED)
            if unhealthy.done():
                self._pod.record("Normal", "Killing", f"Container {self.name} {unhealthy.result()}")
        finally:
            unhealthy.cancel()
            self.started.clear()
            self._set_ready(False)
            try:
                deadline = time.monotonic() + self._pod.grace()
                if process.returncode is None and (hook := self.spec.get("lifecycle", {}).get("preStop")):
                    await prober.attempt(hook, self._pod.grace())
                image, grace = prober.launch.image, max(deadline - time.monotonic(), 0.1)
                if self._pod.cluster_is_stopping():
                    await terminate(process, grace, image.shutdown_signal)
                else:
                    await terminate(process, grace, whole_group=not image.stops_its_children)
            finally:
                signal_group(process, signal.SIGKILL)
                self.process = None

    async def _probe(self, prober: Prober) -> str:
        """Returns only if the container must be killed, with the reason."""
        if (hook := self.spec.get("lifecycle", {}).get("postStart")) and (failure := await prober.attempt(hook, None)):
            return f"failed its postStart hook: {failure}"
        if startup := self.spec.get("startupProbe"):
            await asyncio.sleep(startup.get("initialDelaySeconds", 0))
            if not await prober.until_passing(startup, self._failure_recorder("Startup"), give_up=True):
                return "failed startup probe"
        self.started.set()

        async with asyncio.TaskGroup() as tasks:
            readiness = tasks.create_task(self._follow_readiness(prober))
            if not (liveness := self.spec.get("livenessProbe", {})):
                await asyncio.Future()
            await asyncio.sleep(liveness.get("initialDelaySeconds", 0))
            await prober.until_failing(liveness, self._failure_recorder("Liveness"))
            readiness.cancel()
        return "failed liveness probe"

    async def _follow_readiness(self, prober: Prober) -> None:
        if not (probe := self.spec.get("readinessProbe")):
            self._set_ready(True)
            return
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        while True:
            await prober.until_passing(probe, self._failure_recorder("Readiness"), give_up=False)
            self._set_ready(True)
            await prober.until_failing(probe, self._failure_recorder("Readiness"))
            self._set_ready(False)

    async def _termination_message(self, launch: Launch, log: Log, code: int) -> str:
        with contextlib.suppress(OSError), launch.termination_log.open("rb") as file:
            if written := file.read(4096):
                return written.decode(errors="replace")
        if code == 0 or self.spec.get("terminationMessagePolicy") != "FallbackToLogsOnError":
            return ""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(log.ended.wait(), 1)
        return log.tail(80)[-2048:]

    def _failure_recorder(self, probe: str) -> Callable[[str], object]:
        return lambda failure: self._pod.record("Warning", "Unhealthy", f"{probe} probe failed: {failure}")

    def _enter(self, state: Manifest) -> None:
        self.state = state
        self._pod.changed()

    def _set_ready(self, ready: bool) -> None:
        self.ready = ready
        self._pod.changed()
