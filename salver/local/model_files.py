"""Serves a folder on the user's disk to the agent, since a TrainedModel's storageUri must be a URL.

A URL is signed for one path, so other users of the machine can read nothing through this port.
"""

import asyncio
import hmac
import tarfile
import tempfile
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote

from aiohttp import web

from salver.local.home import Settings, loopback_url

_ARCHIVE = ".tar"


def model_url(path: Path, version: str, settings: Settings) -> str:
    """`version` only makes the URL differ, so that the agent fetches a changed model again."""
    suffix = _ARCHIVE if path.is_dir() else ""
    return f"{loopback_url(settings.files_port)}/{_signature(str(path), settings)}/{version}{quote(str(path))}{suffix}"


def path_behind(url: str, settings: Settings) -> str | None:
    """The path that `model_url` was given, or None for any other URL."""
    match url.removeprefix(f"{loopback_url(settings.files_port)}/").split("/", 2):
        case [signature, _, quoted]:
            name = "/" + unquote(quoted)
            paths = (name, name.removesuffix(_ARCHIVE))
            return next((path for path in paths if _signature(path, settings) == signature), None)
    return None


def files_application(settings: Settings) -> web.Application:
    async def serve(request: web.Request) -> web.StreamResponse:
        signature, name = request.match_info["signature"].encode(), "/" + request.match_info["path"]
        if hmac.compare_digest(signature, _signature(name, settings).encode()):
            return web.FileResponse(name)
        folder = name.removesuffix(_ARCHIVE)
        if not hmac.compare_digest(signature, _signature(folder, settings).encode()):
            raise web.HTTPForbidden
        try:
            return web.Response(body=await asyncio.to_thread(_pack, Path(folder)), content_type="application/x-tar")
        except OSError as error:
            raise web.HTTPNotFound(text=str(error)) from error

    application = web.Application()
    application.router.add_get("/{signature}/{version}/{path:.+}", serve)
    return application


def _signature(path: str, settings: Settings) -> str:
    return hmac.new(settings.signing_key.encode(), path.encode(errors="replace"), "sha256").hexdigest()[:32]


def _pack(folder: Path) -> IO[bytes]:
    packed = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for entry in sorted(folder.iterdir()):
            archive.add(entry, entry.name)
    packed.seek(0)
    return packed
