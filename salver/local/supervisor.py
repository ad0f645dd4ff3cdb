"""The one long-lived process of a local cluster. It starts the components, and is itself the node and the gateway."""

import asyncio
import contextlib
import logging
import os
import sys
from pathlib import Path

from salver.errors import UserError
from salver.local.binaries import CLUSTER
from salver.local.components import Component
from salver.local.control_plane import ControlPlane
from salver.local.home import Home
from salver.local.parts import Parts, cancel, until_listening
from salver.local.processes import kill_remaining
from serving.http.lifecycle import stop_signal
from serving.startup import lasting_objects

_START_SECONDS = 300


async def supervise(home: Home) -> None:
    """Until a signal or a failure."""
    stop, cluster_id = stop_signal(), home.settings().id
    parts = Parts(home, stop)
    try:
        async with parts:
            starting = asyncio.create_task(parts.stop_on_failure(_start_in_time(parts)))
            await stop.wait()
            parts.state.phase = "stopping"
            with contextlib.suppress(OSError):  # A full disk must not keep etcd from a clean stop.
                home.publish(parts.state)
            await cancel(starting)
    finally:
        kill_remaining(cluster_id)
        parts.state.phase = "stopped"
        home.publish(parts.state)


async def _start_in_time(parts: Parts) -> None:
    try:
        await asyncio.wait_for(_start(parts), _START_SECONDS)
    except TimeoutError:
        raise UserError(f"{parts.state.step} took over {_START_SECONDS} s. Logs are in {parts.home.logs}.") from None
    parts.state.phase = "running"
    parts.home.publish(parts.state)


async def _start(parts: Parts) -> None:
    parts.step("Starting the API server")
    plane = ControlPlane(parts.home.control_plane, CLUSTER.fetch(), parts.home.settings().api_port)
    plane.write_kubeconfig(parts.home.kubeconfig, plane.tokens["admin"])
    is_new = not plane.etcd_folder.exists()
    parts.launch(Component("etcd", plane.etcd(), grace=5))
    await until_listening(plane.etcd_port)
    # Its heap grows quickly at first, and Go's default would collect all of it again and again.
    parts.launch(Component("kube-apiserver", plane.api_server(), {"GOGC": os.environ.get("GOGC", "200")}))
    await asyncio.sleep(0)  # Lets it be spawned, so that it starts while the rest of this program is imported.
    with lasting_objects():
        from salver.local.assembly import assemble

    await assemble(parts, plane, is_new=is_new)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        asyncio.new_event_loop().run_until_complete(supervise(Home(Path(sys.argv[1]))))
    except Exception:
        logging.exception("The supervisor failed")
    # Everything has been stopped, but a thread may still wait for an installation that has been killed.
    os._exit(0)
