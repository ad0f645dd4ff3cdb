"""The `inferenceservice-config` ConfigMap, followed while the manager runs."""

import logging
from collections.abc import Callable

from configmap.config import Config, load_config
from configmap.decoding import CONFIG_MAP_NAME, ConfigError, Section
from serving.kube.cluster import Cluster
from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import Key
from serving.kube.shapes import ConfigMap

log = logging.getLogger(__name__)


class LiveConfig:
    """A key that is edited badly keeps its last good value, and deleting the ConfigMap changes nothing."""

    def __init__(self, cluster: Cluster, namespace: str, *, announce_edits: bool = True) -> None:
        self.key = Key(namespace, CONFIG_MAP_NAME)
        self.errors: list[ConfigError] = []
        """What is wrong with the ConfigMap as it now stands."""
        self._events = cluster.events
        self._announce_edits = announce_edits
        self._current: Config | None = None
        self._subscribers: list[Callable[[], object]] = []
        cluster.watch(CONFIG_MAP, namespace=namespace, fields=f"metadata.name={CONFIG_MAP_NAME}").subscribe(self._read)

    @property
    def loaded(self) -> bool:
        return self._current is not None

    @property
    def current(self) -> Config:
        """The manager neither reconciles nor admits anything until there is one."""
        if self._current is None:
            raise LookupError(f"the ConfigMap {self.key} has not been read yet")
        return self._current

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Call back, with no arguments, after an edit has changed `current`."""
        self._subscribers.append(callback)

    def _read(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if new is None:
            log.warning("The ConfigMap %s was deleted; its last settings stay in force", self.key)
            return
        if old is not None and old.get("data") == new.get("data"):
            return
        previous = self._current
        self._current, self.errors = load_config(new.get("data") or {}, previous)
        for error in self.errors:
            is_kept = previous and isinstance(previous.sections.get(error.key), Section)
            message = f"{error}; the last good value stays in force" if is_kept else str(error)
            log.error("%s", message)
            self._events.record(new, "Warning", "InvalidConfiguration", message)
        if previous is not None and previous != self._current:
            log.info("The ConfigMap %s has changed", self.key)
            if self._announce_edits:
                for callback in self._subscribers:
                    callback()
