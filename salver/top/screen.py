"""All that `salver top` shows of two samples."""

from dataclasses import dataclass

from rich.console import Group, RenderableType

from salver.top.cache_table import cache_json, caches_table, place_json, places_table
from salver.top.caches import compare_caches
from salver.top.rates import Figures, Split, Subject, compare, may_hide
from salver.top.sampling import Samples
from salver.top.table import rates_json, rates_table, unread_json, unread_lines
from serving.access.reports import OTHER
from serving.kube.objects import Key, Manifest
from serving.wording import counted

_ROOMY = 110


@dataclass(frozen=True)
class Screen:
    by: Split | None = None
    model: str | None = None
    namespaces: bool = False
    why_empty: str = ""

    def tables(self, earlier: Samples, later: Samples, width: int) -> Group:
        narrow = width < _ROOMY
        parts: list[RenderableType] = []
        if rows := self._rows(earlier, later):
            parts.append(rates_table(rows, self.by, namespaces=self.namespaces, narrow=narrow))
        if caches := compare_caches(earlier.caches, later.caches, self.model):
            if parts:
                parts.append("")
            if self.model:
                parts.append(places_table(caches, narrow=narrow))
            else:
                parts.append(caches_table(caches, namespaces=self.namespaces, narrow=narrow))
        return Group(*parts)

    def to_json(self, earlier: Samples, later: Samples) -> Manifest:
        caches = compare_caches(earlier.caches, later.caches, self.model)
        return {
            "rows": rates_json(self._rows(earlier, later), self.by),
            "unread": unread_json(later.counts.unread),
            "caches": [cache_json(row) for row in caches],
            "places": [place_json(row) for row in caches if self.model],
            "unreadCaches": unread_json(later.caches.unread),
        }

    def notes(self, samples: Samples) -> list[str]:
        counts = samples.counts
        if not (counts.read or counts.unread or samples.asleep):
            return [self.why_empty]
        notes = unread_lines(counts.unread, "is left out")
        notes += unread_lines(_only_caches_unread(samples), "does not report its models")
        if hiding := sum(may_hide(each, self.model) for _, each in counts.read):
            notes.append(
                f"The requests of {counted(hiding, 'pod')} are left out: {self.model} has no label there,"
                f" so any for it are counted under {OTHER}."
            )
        return notes

    def _rows(self, earlier: Samples, later: Samples) -> dict[Subject, Figures]:
        return compare(earlier.counts, later.counts, self.by, self.model, later.asleep)


def _only_caches_unread(samples: Samples) -> dict[Key, str]:
    return {pod: cause for pod, cause in samples.caches.unread.items() if pod not in samples.counts.unread}
