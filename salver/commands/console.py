"""`salver console`"""

import json
import logging
import os
import sys
import webbrowser
from contextlib import aclosing
from functools import partial

import click

from salver.commands.connection import Connection, cluster_options
from salver.commands.options import namespace_option, output_option
from salver.console.link import Link
from salver.console.server import serve
from salver.errors import UserError
from serving.http.lifecycle import stop_signal
from serving.kube.client import Client


@click.command()
@namespace_option()
@click.option("-A", "--all-namespaces", is_flag=True, help="Show every namespace.")
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="Default: a free one.")
@click.option("--open/--no-open", "browse", default=None, help="Open a browser. Default: when run at a desktop.")
@output_option()
@cluster_options
def command(
    namespace: str | None, all_namespaces: bool, port: int, browse: bool | None, output: str, connection: Connection
) -> None:
    """Watch services, models and graphs on a web page, and try predictions.

    The page is served on 127.0.0.1 until Ctrl-C. It shows what your kubeconfig may read, and changes nothing.

    It uses the local cluster if that is running, unless --context, --kubeconfig or $KUBECONFIG chooses another.

    \b
    Example:
      salver console -n team
    """
    chosen = connection.or_local()
    logging.getLogger("serving.kube").setLevel(logging.ERROR)  # The page tells of an outage.

    async def run(client: Client) -> None:
        # Bad credentials should end the command, and not leave a page that never fills.
        await client.request("GET", "/api")
        stopped = stop_signal()
        where = None if all_namespaces else namespace or client.namespace
        link = Link(client, partial(Client.connect, chosen.kubeconfig, chosen.context))
        try:
            async with aclosing(link), serve(link, where, port) as url:
                text = f"The console is at {url} (Ctrl-C stops it)"
                click.echo(json.dumps({"url": url}) if output == "json" else text)
                if _at_desktop() if browse is None else browse:
                    webbrowser.open(url)
                await stopped.wait()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise UserError(f"cannot listen on port {port}: {cause}; choose another with --port") from error

    chosen.run(run)


def _at_desktop() -> bool:
    """Without one, `webbrowser` would hand the terminal to a text browser."""
    has_display = sys.platform == "darwin" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    return has_display and sys.stdout.isatty()
