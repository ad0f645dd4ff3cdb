"""The keys that protected services have granted to this graph."""

from collections.abc import Mapping, Sequence

from serving.access.keys import keys_in
from serving.access.mounted import Mounted

_MOST_TRIED = 2


class StepKeys:
    """Each file in the folder is named after a step's `serviceName`."""

    def __init__(self, folder: str) -> None:
        self._authorizations: dict[str, list[bytes]] = {}
        self.mounted = Mounted(folder, self._read) if folder else None

    def authorizations(self, service: str) -> Sequence[bytes]:
        return self._authorizations.get(service, ())

    def _read(self, files: Mapping[str, bytes]) -> None:
        self._authorizations = {
            name: [b"Bearer " + key for key in keys_in(entry)[-_MOST_TRIED:]] for name, entry in files.items()
        }
