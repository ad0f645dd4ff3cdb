"""Starting and stopping the supervisor, from the command line."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable

from salver.errors import UserError
from salver.local.components import log_tail
from salver.local.disk import naming_full_disk, with_lack_of_space
from salver.local.home import Home, RunState, Settings, try_lock
from salver.local.ports import free_port, is_free
from salver.local.processes import MARKER, kill_remaining

_DEFAULT_PORT = 8080
_STOP_SECONDS = 30


def start(home: Home, port: int | None) -> None:
    """Start the supervisor unless it is running. It does not wait for the cluster."""
    home.create()
    with naming_full_disk(home), home.lock.open("a") as lock:
        while not try_lock(lock):
            if home.is_running() and (run := home.run_state()) and run.phase in ("starting", "running"):
                if port not in (None, current := home.settings().gateway_port):
                    raise UserError(f"the cluster is running on port {current}. To move it, run `salver down` first.")
                return
            time.sleep(0.05)

        settings = home.settings()
        kill_remaining(settings.id)
        _choose_ports(settings, port)
        home.save(settings)
        for folder in (home.run, home.logs):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
        with (home.logs / "supervisor.log").open("wb") as log:
            # The supervisor inherits the lock, so there is no moment at which a second one could take it.
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "salver.local.supervisor", str(home.root)],
                env=os.environ | {MARKER: settings.id},
                cwd=home.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        home.publish(RunState(supervisor.pid, step="Starting the cluster"))


def wait_until_running(home: Home, on_step: Callable[[str], object] = lambda _step: None) -> None:
    while True:
        require_alive(home)
        if run := home.run_state():
            if run.phase == "running":
                return
            on_step(run.step)
        time.sleep(0.03)


def require_alive(home: Home) -> None:
    """Raise, with the cause if one is known, unless the supervisor lives."""
    if home.is_running():
        return
    if cause := why_stopped(home):
        kill_remaining(home.settings().id)
        raise UserError(f"the local cluster has stopped: {cause}\n`salver up` starts it again.")
    raise UserError(f"no local cluster is running in {home.root}. `salver up` starts one.")


def why_stopped(home: Home) -> str:
    """For a cluster that is not running. Empty if it was asked to stop."""
    run = home.run_state()
    if run is None or run.phase == "stopped":
        return run.failure if run else ""
    return with_lack_of_space(
        f"its supervisor (process {run.pid}) died. {log_tail(home.logs / 'supervisor.log')}", home
    )


def stop(home: Home) -> bool:
    """Stop every process of the cluster, and say whether it was running."""
    if not home.exists:
        return False
    was_running = home.is_running()
    deadline, asked = time.monotonic() + _STOP_SECONDS, False
    while home.is_running() and time.monotonic() < deadline:
        if not asked and (run := home.run_state()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(run.pid, signal.SIGTERM)
            asked = True
        time.sleep(0.03)
    while kill_remaining(home.settings().id) and time.monotonic() < deadline + 5:
        time.sleep(0.03)
    shutil.rmtree(home.run, ignore_errors=True)
    return was_running


def _choose_ports(settings: Settings, wanted: int | None) -> None:
    """Keep the ports of the last run where they are still free."""
    if wanted is not None and not is_free(wanted):
        raise UserError(
            f"port {wanted} is in use, or needs root. Stop what listens on it, or choose another with --port."
        )

    def keep(port: int) -> int:
        return port if port and is_free(port) else free_port()

    settings.gateway_port = wanted or keep(settings.gateway_port or _DEFAULT_PORT)
    settings.api_port = keep(settings.api_port)
    settings.files_port = keep(settings.files_port)
