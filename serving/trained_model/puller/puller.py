"""Keeps the server holding every listed model that fits, watches for a restart of it, and reports on each model."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path

from serving.http.urls import Origin
from serving.trained_model.agent_report import AgentReport
from serving.trained_model.puller.downloads import PARALLEL_DOWNLOADS, Downloads
from serving.trained_model.puller.loader import Loader
from serving.trained_model.puller.memory import Memory
from serving.trained_model.puller.model import Dependencies, Loaded, Model
from serving.trained_model.puller.mounted_list import MountedList, News
from serving.trained_model.puller.repository import Repository, ServerError
from serving.trained_model.puller.store import Store

log = logging.getLogger(__name__)

_SERVER_CHECK_SECONDS = 1.0


class Puller:
    def __init__(self, config_dir: Path, model_dir: Path, server: Origin, memory_limit: int) -> None:
        self.news = News()
        self._list = MountedList(config_dir)
        self._store = Store(model_dir)
        self._memory_limit = memory_limit
        self._repository = Repository(server, self._note_outage)
        self._loader = Loader(self._repository, Memory(memory_limit))
        downloads = Downloads(self._store, PARALLEL_DOWNLOADS)
        self._dependencies = Dependencies(self._store, self._loader, downloads, self._on_attempt)
        self._models: dict[str, Model] = {}
        self._untried: set[str] = set()
        self._disputed: list[str] = []
        self._exchanges: set[tuple[str, str]] = set()
        self._marked_ready = False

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
        if self._list.read():
            self._take_list()
        # A pod that was serving does not leave its Service to wait for models that it never had.
        self._untried = set(installed if self._marked_ready else self._models)
        self._mark_if_ready()

    async def run(self) -> None:
        await asyncio.gather(self._list.follow(self._take_list), self._follow_server())

    def stop(self) -> None:
        self._loader.is_stopping = True
        self.news.announce()

    def report(self) -> AgentReport:
        reports = {name: report for name, model in self._models.items() if (report := model.report())}
        return AgentReport(self.news.revision, self._list.digest, reports, self._memory_limit)

    def _take_list(self) -> None:
        entries = self._list.entries
        self._loader.memory.assumed_own = self._list.settings.server_bytes
        self._loader.forget_unlisted(entries)
        for name, entry in entries.items():
            # In a new pod, one that had no room elsewhere must not take the place of one that was served.
            if name not in self._models and (self._marked_ready or not entry.held_back):
                self._models[name] = Model(name, self._dependencies)
        for name, model in self._models.items():
            model.want(entries.get(name))
        self._disputed = sorted(name for name, entry in entries.items() if entry.held_back)
        for model in self._giving_way():
            if model.gives_way_to and model.gives_way_to.name not in entries:
                model.gives_way_to = None
        self._exchanges = {pair for pair in self._exchanges if all(name in entries for name in pair)}
        self._exchange_held_back()
        self.news.announce()

    def _exchange_held_back(self) -> None:
        """Of the models that some pod has no room for, all pods prefer the first by name, or none would be on all."""
        if self._giving_way():
            return
        disputed = [self._models[name] for name in self._disputed if name in self._models]
        loaded = [model for model in reversed(disputed) if model.loaded is Loaded.YES and not model.is_held_back]
        for waiting in (model for model in disputed if model.is_held_back and not model.installed):
            for other in loaded:
                pair = (waiting.name, other.name)
                if waiting.name < other.name and other.size >= waiting.size and pair not in self._exchanges:
                    self._exchanges.add(pair)
                    other.gives_way_to = waiting
                    other.wake()
                    return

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

    def _note_outage(self) -> None:
        self._loader.note_outage()
        self._recheck_all()

    def _recheck_all(self) -> None:
        for model in self._models.values():
            if model.loaded is Loaded.YES:
                self._untried.add(model.name)
                model.recheck()
        self.news.announce()

    def _on_attempt(self, model: Model) -> None:
        if model.is_gone:
            self._models.pop(model.name, None)
            for other in self._models.values():
                if other.is_held_back:
                    other.wake()
        elif model.gives_way_to and not model.installed:
            model.gives_way_to.wake()
        for other in self._giving_way():
            if other.gives_way_to is model and not other.installed:
                other.gives_way_to = None
        if model.is_held_back or self._exchanges:
            self._exchange_held_back()
        self._untried.discard(model.name)
        self._mark_if_ready()
        self.news.announce()

    def _giving_way(self) -> list[Model]:
        return [model for model in self._models.values() if model.gives_way_to] if self._exchanges else []

    def _mark_if_ready(self) -> None:
        if not self._untried and not self._marked_ready:
            self._marked_ready = True
            with suppress(OSError):
                self._store.mark_ready()
            if self._list.digest:
                self._take_list()
