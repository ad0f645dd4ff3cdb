"""Requests that a model may accept, made from what its server says of it. The likeliest comes first."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from serving.kube.objects import Manifest

_MOST_VALUES = 1 << 21
_QUESTION = "What is the capital of France?"
_DATE = "2024-03-31"
# For a column whose type or categories the metadata leaves open.
_GUESSES = (1, "text", None)


class _Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, Any] | None = None

    @property
    def sizes(self) -> list[int]:
        """With 1 for each that is free."""
        return [1 if size < 0 else size for size in self.shape]

    def value(self, guess: object) -> object:
        facts = self.parameters or {}
        if categories := [each for each in facts.get("categories", ()) if each is not None]:
            return categories[0]
        if facts.get("content_type") == "datetime":
            return _DATE
        if self.datatype == "BYTES":
            return guess if facts.get("untyped") or guess is None or len(self.shape) > 1 else "text"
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
        for guess in _GUESSES:
            if (request := form(inputs, guess)) not in tried:
                tried.append(request)
                yield request


def openai_requests(model: str, tokens: int) -> list[Manifest]:
    """For a chat model, one without a chat template, and one for embeddings."""
    return [
        {"model": model, "max_tokens": tokens, "messages": [{"role": "user", "content": _QUESTION}]},
        {"model": model, "max_tokens": tokens, "prompt": _QUESTION},
        {"model": model, "input": _QUESTION},
    ]


def _v1(inputs: list[_Input], guess: object) -> Manifest:
    first, *others = inputs
    if not others and (len(first.shape) > 1 or first.name == "input-0"):
        return {"instances": _nested(first.value(guess), first.sizes)}
    return {"instances": [{each.name: _nested(each.value(guess), each.sizes[1:]) for each in inputs}]}


def _v2(inputs: list[_Input], guess: object) -> Manifest:
    return {
        "inputs": [
            {
                "name": each.name,
                "shape": each.sizes,
                "datatype": each.datatype,
                "data": [each.value(guess)] * math.prod(each.sizes),
            }
            for each in inputs
        ]
    }


def _nested(value: object, sizes: list[int]) -> object:
    return [_nested(value, sizes[1:])] * sizes[0] if sizes else value
