"""The list of models as the kubelet mounts it, and the revision by which the manager waits for news of them."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from serving.trained_model.agent_report import LONGEST_WAIT
from serving.trained_model.model_list import (
    FILE_NAME,
    PART_FILES,
    SETTINGS_FILE,
    Entry,
    ListSettings,
    ModelListError,
    list_digest,
    parse_model_list,
    parse_settings,
)

log = logging.getLogger(__name__)

# A `stat` this often costs next to nothing, works on every platform and volume, and cannot miss an event.
_CHECK_SECONDS = 0.1


class MountedList:
    """One that cannot be read changes nothing."""

    def __init__(self, folder: Path) -> None:
        self.entries: dict[str, Entry] = {}
        self.settings = ListSettings()
        self.digest = ""
        self._path = folder / FILE_NAME
        self._identity: object = None
        self._parts: dict[bytes, dict[str, Entry]] = {}

    async def follow(self, on_change: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if self.read():
                on_change()

    def read(self) -> bool:
        """Returns whether it has changed."""
        identity: object = "unreadable"
        try:
            status = self._path.stat()
            identity = (status.st_ino, status.st_mtime_ns, status.st_size, self._path.parent.stat().st_mtime_ns)
            if identity == self._identity:
                return False
            files = self._files()
            contents = [files[name] for name in PART_FILES if name in files]
            parts = {content: self._parts.get(content) or parse_model_list(content) for content in contents}
            self.settings = parse_settings(files.get(SETTINGS_FILE, b""))
        except (OSError, ModelListError) as error:
            if identity != self._identity:
                log.error("Keeping the present models, since %s cannot be used: %s", self._path, error)
            self._identity = identity
            return False
        self._identity, self._parts, self.digest, self.entries = identity, parts, list_digest(files), {}
        for part in parts.values():
            self.entries |= part
        return True

    def _files(self) -> dict[str, bytes]:
        """Behind the link, so that all are of one version."""
        first, files = self._path.resolve(), {}
        for name in (*PART_FILES[1:], SETTINGS_FILE):
            with suppress(FileNotFoundError):
                files[name] = first.with_name(name).read_bytes()
        files[FILE_NAME] = first.read_bytes()
        if self._path.resolve() != first:
            return self._files()
        return files


class News:
    def __init__(self) -> None:
        self.revision = secrets.token_hex(8)
        self._changed = asyncio.Event()

    def announce(self) -> None:
        """Answer everyone who is waiting for a report."""
        self.revision = secrets.token_hex(8)
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self, after: str) -> None:
        """Return once the report differs from revision `after`, or the wait is over."""
        if after == self.revision:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), LONGEST_WAIT)
