"""How a command reaches a cluster: kubectl's two flags, and errors shown as one line."""

import asyncio
import functools
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from salver.commands.options import Command
from salver.errors import UserError
from salver.local.disk import naming_full_disk
from salver.local.home import Home
from salver.local.lifecycle import wait_until_running
from serving.kube.client import FIELD_MANAGER, Client
from serving.kube.errors import KubeError
from serving.text import decode_text

Result = TypeVar("Result")
Work = Callable[[Client], Awaitable[Result]]

_CURRENT_CONTEXT = re.compile(r"""current-context["']?[ \t]*:[ \t]*["']?(?!null\b)\w""")


@dataclass(frozen=True)
class Connection:
    kubeconfig: str | None
    context: str | None = None

    def or_local(self) -> "Connection":
        """The running local cluster, unless a flag or $KUBECONFIG chooses another."""
        if self.kubeconfig or self.context or os.environ.get("KUBECONFIG") or not (home := Home.current()).is_running():
            return self
        click.echo("Using the local cluster. Choose another with --context, --kubeconfig or $KUBECONFIG.", err=True)
        return Connection(str(home.kubeconfig))

    def or_local_if_unconfigured(self) -> "Connection":
        """As `or_local`, but a current context comes first. For a command that changes what serves."""
        return self if _has_default_cluster() else self.or_local()

    def run(self, work: Work[Result], *, field_manager: str = FIELD_MANAGER) -> Result:
        async def connected() -> Result:
            async with await Client.connect(self.kubeconfig, self.context, field_manager=field_manager) as client:
                return await work(client)

        try:
            return asyncio.run(connected())
        except KubeError as error:
            raise UserError(str(error)) from error


def _has_default_cluster() -> bool:
    """Whether this is a pod, or ~/.kube/config has a current context. Deleting a kind cluster leaves it with none."""
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return True
    try:
        text = decode_text(Path("~/.kube/config").expanduser().read_bytes(), "replace")
    except (FileNotFoundError, RuntimeError):
        return False
    except OSError:
        return True  # Connecting says what is wrong with it.
    return bool(_CURRENT_CONTEXT.search(text))


def cluster_options(command: Command) -> Command:
    """Adds the parameter `connection`."""

    @click.option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, or else ~/.kube/config.")
    @click.option("--context", metavar="NAME", help="Default: the kubeconfig's current context.")
    @functools.wraps(command)
    def with_connection(kubeconfig: str | None, context: str | None, **others: Any) -> None:
        command(connection=Connection(kubeconfig, context), **others)

    return with_connection


def run_locally(home: Home, work: Work[Result]) -> Result:
    """Raises UserError if the cluster is not running, and waits for one that is starting."""
    wait_until_running(home)
    with naming_full_disk(home):
        return Connection(str(home.kubeconfig)).run(work, field_manager="salver-up")
