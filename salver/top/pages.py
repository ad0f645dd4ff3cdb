"""The pages of a pod's report port. Anyone who may make a pod may give it the labels, so none is trusted."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Generic, TypeVar

import msgspec
from msgspec.structs import astuple

from serving.access.layout import COUNTS_PATH
from serving.access.reports import Counts, Tally
from serving.trained_model.cache_report import CACHE_PATH, CacheReport

Content = TypeVar("Content")

# No TrainedModel can have this name. Asking for none would get a list of every model in memory.
_NO_MODEL = "-"


@dataclass(frozen=True)
class Page(Generic[Content]):
    title: str
    path: str
    type: type[Content]
    is_sound: Callable[[Content], bool]
    query: Mapping[str, str] = field(default_factory=dict)

    def parse(self, body: bytes | bytearray) -> Content:
        """Raises ValueError."""
        try:
            content = msgspec.json.decode(body, type=self.type)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"its answer is not {self.title} ({error})") from error
        if not self.is_sound(content):
            raise ValueError("its counts are not in the form that this version of Salver reads")
        return content


def counts_page() -> Page[Counts]:
    return Page("counts", COUNTS_PATH, Counts, _are_sound_counts)


def cache_page(model: str | None = None) -> Page[CacheReport]:
    return Page("a report of models", CACHE_PATH, CacheReport, _is_sound_report, {"model": model or _NO_MODEL})


def loaded_models_page() -> Page[CacheReport]:
    return replace(cache_page(), query={})


def _are_sound_counts(counts: Counts) -> bool:
    empty = Tally()
    return all(
        (len(tally.outcomes), len(tally.buckets)) == (len(empty.outcomes), len(empty.buckets))
        and _are_amounts(chain(tally.outcomes, tally.buckets))
        for tally in (series.tally for series in counts.series)
    )


def _is_sound_report(report: CacheReport) -> bool:
    own = (report.clock, report.listed, report.loaded, report.memory_used, report.memory_limit)
    of_models = ((each.hits, each.misses, each.load_seconds, each.idle_seconds) for each in report.models)
    return _are_amounts(chain(own, astuple(report.counts), *of_models))


def _are_amounts(numbers: Iterable[float]) -> bool:
    return all(0 <= number < 1 << 63 for number in numbers)
