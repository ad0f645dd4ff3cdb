"""A folder served by nginx, which leaves the cores to what is measured."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.program import Program
from salver.local.ports import LOOPBACK, free_port
from serving.http.urls import Origin

# With no master, nginx stays our user, and so can read a private folder.
_SETTINGS = """
daemon off; master_process off; pid pid;
events {{}}
http {{
  access_log off; sendfile on; keepalive_requests 1000000; default_type application/octet-stream;
  client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
  server {{ listen {origin}; root "{folder}"; }}
}}
"""


@contextmanager
def file_server(folder: Path) -> Iterator[Origin]:
    origin = Origin(LOOPBACK, free_port())
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "nginx.conf").write_text(_SETTINGS.format(origin=origin, folder=folder))
        with Program("nginx", ["nginx", "-e", "stderr", "-p", scratch, "-c", "nginx.conf"], Path(scratch)) as server:
            server.wait_listening(origin.port)
            yield origin
