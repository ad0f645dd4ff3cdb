"""Packing a list of models into ConfigMaps."""

from collections.abc import Mapping, Sequence

from serving.trained_model.model_list import Entry

CONFIG_MAP_BYTES = 1 << 20

_FILLED = 0.75
"""Where there are several, new entries leave room for those that grow, as with a new version."""


class ListParts:
    """An entry stays where it is while it fits. It moves only to a later part, which is written first."""

    def __init__(self, stored: Sequence[Mapping[str, Entry]], other_bytes: Sequence[int]) -> None:
        self._places = {name: number for number, part in enumerate(stored) for name in part}
        self.parts = [
            {name: entry for name, entry in part.items() if self._places[name] == number}
            for number, part in enumerate(stored)
        ]
        self._used = [
            other + len("[]") + sum(entry.size for entry in part.values())
            for part, other in zip(self.parts, other_bytes, strict=True)
        ]

    def put(self, entry: Entry) -> bool:
        """Returns False, and changes nothing, if there is no room."""
        name = entry.model_name
        place = self._places.get(name)
        present = None if place is None else self.parts[place][name]
        if entry == present:
            return True
        first, freed, size = place or 0, present.size if present else 0, entry.size
        for number in range(first, len(self.parts)):
            is_own = number == place
            limit = CONFIG_MAP_BYTES if is_own or len(self.parts) == 1 else _FILLED * CONFIG_MAP_BYTES
            if self._used[number] + size - is_own * freed <= limit:
                if present:
                    del self.parts[first][name]
                    self._used[first] -= freed
                self.parts[number][name], self._places[name] = entry, number
                self._used[number] += size
                return True
        return False
