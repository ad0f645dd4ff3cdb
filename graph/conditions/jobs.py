"""What a graph's nodes ask of a body, as jobs for the evaluator."""

import re
from collections.abc import Sequence

from graph.conditions.built import NewObject
from graph.conditions.document import read_json
from graph.conditions.errors import NotJson
from graph.conditions.evaluate import Finder
from graph.conditions.values import Json
from graph.conditions.work import Work
from serving.text import decode_text

_PREDICTIONS = re.compile(r'\s*\{\s*"predictions"')


class Conditions:
    def __init__(self, conditions: Sequence[Finder]) -> None:
        self._conditions = list(enumerate(conditions))

    def first_met(self, body: bytes, work: Work) -> int | None:
        document = read_json(body, work)
        held = work.held
        for index, condition in self._conditions:
            work.condition, work.held = index, held
            if condition(document):
                return index
        return None


class Selection:
    """A step's `data` path, and after it `mapPredictionsToInstances`."""

    def __init__(self, find: Finder | None, map_predictions: bool, limit: int) -> None:
        self._find, self._map_predictions, self._limit = find, map_predictions, limit

    def make_body(self, body: bytes, work: Work) -> bytes | None:
        """None if the path finds nothing."""
        try:
            document = read_json(body, work)
        except NotJson:
            # The mapping leaves other formats alone, but predictions that it cannot read must not pass unmapped.
            if self._find or _PREDICTIONS.match(decode_text(body[:256], "replace")):
                raise
            return body
        if not (found := self._find(document) if self._find else document):
            return None
        if self._map_predictions and (mapped := _as_instances(found)):
            return mapped.encode(self._limit)
        return found.encode(self._limit) if self._find else body


def _as_instances(value: Json) -> Json | None:
    predictions = value.member("predictions")
    return NewObject({"instances": predictions}, value.work) if predictions and predictions.element(0) else None
