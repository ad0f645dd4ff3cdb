"""The model directory that the agent shares with the server.

    <name>/SUCCESS.<digest>     marks a whole download, and holds the version as JSON
    .salver-work-*/new          a download in progress
    .salver-work-*/scratch      what it needs meanwhile, such as an archive
    .salver-work-*/old/<name>   the version being replaced, until the server has accepted its successor
    .salver-ready               the pod has tried its initial models
    .salver-cache/<name>        on demand, a model that is not loaded, and so must not be found by a starting server

A model's folder appears and goes by one rename, so a crash at any line leaves a state that `recover` understands.
What takes longer for a larger model runs in a thread. `install` and `roll_back` only rename, and run on the event loop.
"""

import re
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from serving.storage.errors import DownloadError
from serving.trained_model.model_list import ListedModel

_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,252}")
_MARKERS = "SUCCESS." + "[0-9a-f]" * 64
WORK_PREFIX = ".salver-work-"
_READY = ".salver-ready"


class Recovered(NamedTuple):
    installed: dict[str, ListedModel]
    rolled_back: set[str]
    """Models whose update was cut short. The server may hold either version of these."""
    was_ready: bool


class Staging:
    """A new version of one model, on its way into the directory."""

    def __init__(self, root: Path, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise DownloadError("the model's name cannot be the name of a folder")
        self._work = Path(tempfile.mkdtemp(prefix=WORK_PREFIX, dir=root))
        self._live = root / name
        self._old = self._work / "old" / name
        self.path = self._work / "new"
        self.scratch = self._work / "scratch"
        self.file_bytes = 0
        self.path.mkdir()
        self.scratch.mkdir()

    def mark_complete(self, model: ListedModel) -> None:
        """Mark the download as whole, and open it to a server that runs as another user."""
        for copied_marker in self.path.glob(_MARKERS):
            copied_marker.unlink()
        (self.path / f"SUCCESS.{model.digest}").write_bytes(model.encode())
        for path in (self.path, *self.path.rglob("*")):
            status = path.lstat()
            if not stat.S_ISLNK(status.st_mode):
                path.chmod(0o777 if stat.S_ISDIR(status.st_mode) or status.st_mode & 0o100 else 0o666)
            if stat.S_ISREG(status.st_mode):
                self.file_bytes += status.st_size

    def install(self) -> None:
        if self._live.exists():
            self._old.parent.mkdir()
            self._live.rename(self._old)
        self.path.rename(self._live)

    def roll_back(self) -> None:
        if not self.path.exists():
            self._live.rename(self.path)
        if self._old.exists():
            self._old.rename(self._live)

    def close(self) -> None:
        # Once renamed, a half-deleted old version cannot be mistaken for one to restore.
        with suppress(FileNotFoundError):
            self._old.parent.rename(self._work / "trash")
        shutil.rmtree(self._work, ignore_errors=True)


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def recover(self) -> Recovered:
        """Undo whatever a crash interrupted, and read what is installed."""
        self.root.mkdir(parents=True, exist_ok=True)
        rolled_back = set()
        for work in list(self.root.glob(f"{WORK_PREFIX}*")):
            for old in work.glob("old/*"):
                self.remove(old.name)
                old.rename(self.root / old.name)
                rolled_back.add(old.name)
            shutil.rmtree(work, ignore_errors=True)
        installed = {}
        for marker in self.root.glob(f"*/{_MARKERS}"):
            with suppress(msgspec.DecodeError, OSError):
                installed[marker.parent.name] = msgspec.json.decode(marker.read_bytes(), type=ListedModel)
        return Recovered(installed, rolled_back, (self.root / _READY).exists())

    def remove(self, name: str) -> None:
        if _NAME.fullmatch(name) and (self.root / name).exists():
            work = Path(tempfile.mkdtemp(prefix=WORK_PREFIX, dir=self.root))
            (self.root / name).rename(work / "trash")
            shutil.rmtree(work, ignore_errors=True)

    def mark_ready(self) -> None:
        (self.root / _READY).touch()
