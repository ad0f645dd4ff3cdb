"""Requests that a model may accept, made from what its server says of it. The likeliest comes first."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import Any

import msgspec

from serving.kube.objects import Manifest

_MOST_VALUES = 1 << 21
_QUESTION = "What is the capital of France?"
_DATE = "2024-03-31"
_MOST_MIXTURES = 64

_Guesses = Mapping[str, object]
"""By the name of an input whose type or categories the metadata leaves open."""


class _Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] | None = None

    @property
    def sizes(self) -> list[int]:
        """With 1 for each that is free."""
        return [1 if size < 0 else size for size in self.shape]

    @property
    def is_untyped(self) -> bool:
        """Text in a matrix may stand beside numbers."""
        return self.datatype == "BYTES" and (bool((self.parameters or {}).get("untyped")) or len(self.shape) > 1)

    def value(self, guesses: _Guesses) -> object:
        facts = self.parameters or {}
        if categories := [each for each in facts.get("categories", ()) if each is not None]:
            return categories[0]
        if facts.get("content_type") == "datetime":
            return _DATE
        if self.datatype == "BYTES":
            return guesses.get(self.name, "text")
        return True if self.datatype == "BOOL" else 1.0 if "FP" in self.datatype else 1


class _Metadata(msgspec.Struct):
    inputs: list[_Input]


def predictions_for(metadata: bytes, *, prefers_v2: bool) -> Iterator[Manifest]:
    """One row, from V2's metadata of a model. Nothing, if that is something else or lists no inputs."""
    try:
        inputs = msgspec.json.decode(metadata, type=_Metadata).inputs
    except msgspec.DecodeError:
        return
    if not 0 < sum(math.prod(each.sizes) for each in inputs) <= _MOST_VALUES:
        return
    for form in (_v2, _v1) if prefers_v2 else (_v1, _v2):
        tried = []
        for guesses in _guesses(inputs):
            if (request := form(inputs, guesses)) not in tried:
                tried.append(request)
                yield request


def openai_requests(model: str, tokens: int) -> list[Manifest]:
    """For a chat model, one without a chat template, and one for embeddings."""
    return [
        {"model": model, "max_tokens": tokens, "messages": [{"role": "user", "content": _QUESTION}]},
        {"model": model, "max_tokens": tokens, "prompt": _QUESTION},
        {"model": model, "input": _QUESTION},
    ]


def _guesses(inputs: list[_Input]) -> Iterator[_Guesses]:
    """Numbers, with text in more and more of the untyped columns. Then text in all, and last, no value."""
    untyped = [each.name for each in inputs if each.is_untyped]
    mixtures = (texts for count in range(len(untyped)) for texts in combinations(untyped, count))
    for texts in islice(mixtures, _MOST_MIXTURES):
        yield {name: 1 for name in untyped if name not in texts}
    yield {}
    yield dict.fromkeys(each.name for each in inputs)


def _v1(inputs: list[_Input], guesses: _Guesses) -> Manifest:
    first, *others = inputs
    if not others and (len(first.shape) > 1 or first.name == "input-0"):
        return {"instances": _nested(first.value(guesses), first.sizes)}
    return {"instances": [{each.name: _nested(each.value(guesses), each.sizes[1:]) for each in inputs}]}


def _v2(inputs: list[_Input], guesses: _Guesses) -> Manifest:
    return {
        "inputs": [
            {
                "name": each.name,
                "shape": each.sizes,
                "datatype": each.datatype,
                "data": [each.value(guesses)] * math.prod(each.sizes),
            }
            for each in inputs
        ]
    }


def _nested(value: object, sizes: list[int]) -> object:
    return [_nested(value, sizes[1:])] * sizes[0] if sizes else value
