"""Follows the mounted `models.json`, watches for a restart of the server, and reports on every model."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path

from serving.trained_model.agent_report import LONGEST_WAIT, AgentReport
from serving.trained_model.model_list import FILE_NAME, ModelListError, digest_of, parse_model_list
from serving.trained_model.puller.downloads import Downloads
from serving.trained_model.puller.model import Dependencies, Loaded, Model
from serving.trained_model.puller.repository import Repository, ServerError
from serving.trained_model.puller.store import Store

log = logging.getLogger(__name__)

PARALLEL_DOWNLOADS = 8
# A `stat` this often costs next to nothing, works on every platform and volume, and cannot miss an event.
_LIST_CHECK_SECONDS = 0.1
_SERVER_CHECK_SECONDS = 1.0


class Puller:
    def __init__(self, config_dir: Path, model_dir: Path, server_host: str, server_port: int) -> None:
        self._list_path = config_dir / FILE_NAME
        self._list_identity: object = None
        self._list_digest = ""
        self._store = Store(model_dir)
        self._repository = Repository(server_host, server_port, on_outage=self._recheck_all)
        downloads = Downloads(self._store, PARALLEL_DOWNLOADS)
        self._dependencies = Dependencies(self._store, self._repository, downloads, self._on_attempt)
        self._models: dict[str, Model] = {}
        self._untried: set[str] = set()
        self._marked_ready = False
        self._revision = secrets.token_hex(8)
        self._changed = asyncio.Event()

    @property
    def untried(self) -> int:
        """How many models must still be tried before the pod may take traffic."""
        return len(self._untried)

    def start(self) -> None:
        """Pick up where an earlier agent in this pod left off. Raises OSError if the directory is unusable."""
        installed, rolled_back, self._marked_ready = self._store.recover()
        for name, version in installed.items():
            self._models[name] = Model(
                name, self._dependencies, version, Loaded.NO if name in rolled_back else Loaded.UNKNOWN
            )
            self._models[name].wake()
        self._read_list()
        # A pod that was serving does not leave its Service to wait for models that it never had.
        self._untried = set(installed if self._marked_ready else self._models)
        self._mark_if_ready()

    async def run(self) -> None:
        await asyncio.gather(self._follow_list(), self._follow_server())

    async def wait_for_change(self, after: str) -> None:
        """Return once the report differs from revision `after`, or the wait is over."""
        if after == self._revision:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), LONGEST_WAIT)

    def report(self) -> AgentReport:
        reports = {name: report for name, model in self._models.items() if (report := model.report())}
        return AgentReport(self._revision, self._list_digest, reports)

    def new_revision(self) -> None:
        """Answer everyone who is waiting for a report."""
        self._revision = secrets.token_hex(8)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _follow_list(self) -> None:
        while True:
            await asyncio.sleep(_LIST_CHECK_SECONDS)
            self._read_list()

    def _read_list(self) -> None:
        identity: object = "unreadable"
        try:
            status = self._list_path.stat()
            identity = (status.st_ino, status.st_mtime_ns, status.st_size)
            if identity == self._list_identity:
                return
            content = self._list_path.read_bytes()
            listed = parse_model_list(content)
        except (OSError, ModelListError) as error:
            if identity != self._list_identity:
                log.error("Keeping the present models, since %s cannot be used: %s", self._list_path, error)
            self._list_identity = identity
            return

        self._list_identity, self._list_digest = identity, digest_of(content)
        for name in listed:
            if name not in self._models:
                self._models[name] = Model(name, self._dependencies)
        for name, model in self._models.items():
            model.want(listed.get(name))
        self.new_revision()

    async def _follow_server(self) -> None:
        """A restart loses every model, so one question shows it: about the model that was seen longest ago."""
        while True:
            await asyncio.sleep(_SERVER_CHECK_SECONDS)
            loaded = [model for model in self._models.values() if model.loaded is Loaded.YES]
            if not loaded:
                continue
            model = min(loaded, key=lambda model: model.confirmed_at)
            with suppress(ServerError):
                missing = not await self._repository.holds(model.name) and self._repository.reports_readiness
                if missing and model.loaded is Loaded.YES:
                    log.warning("The model server no longer holds %s; checking all its models", model.name)
                    self._recheck_all()
                model.confirmed_at = time.monotonic()

    def _recheck_all(self) -> None:
        for model in self._models.values():
            if model.loaded is Loaded.YES:
                self._untried.add(model.name)
                model.recheck()
        self.new_revision()

    def _on_attempt(self, model: Model) -> None:
        if model.is_gone:
            self._models.pop(model.name, None)
        self._untried.discard(model.name)
        self._mark_if_ready()
        self.new_revision()

    def _mark_if_ready(self) -> None:
        if not self._untried and not self._marked_ready:
            self._marked_ready = True
            with suppress(OSError):
                self._store.mark_ready()
