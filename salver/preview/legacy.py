"""Rewriting a predictor's legacy block as `model`, by editing the text so that all else stays as it was written."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from configmap.modes import DeploymentMode
from salver.files.documents import Document, parse_documents
from salver.files.sources import Source
from serving.api.defaulting import V2_BLOCKS
from serving.api.inference_service import INFERENCE_SERVICE, MODE_ANNOTATION
from serving.api.predictor import LEGACY_BLOCKS
from serving.api.problems import Problem
from serving.kube.objects import Manifest
from serving.yaml.position import FileError
from serving.yaml.tree import Node

_Edit = tuple[int, int, str]
"""An offset, how many characters to take out there, and what to put in."""


@dataclass(frozen=True)
class LegacyBlock:
    name: str
    canary: int | None
    predictor: Node

    @property
    def problem(self) -> Problem:
        path = f"spec{'' if self.canary is None else f'.canary[{self.canary}]'}.predictor.{self.name}"
        fix = "run `salver validate --fix`" if self.is_editable else "write it as model, with modelFormat"
        return Problem(path, "is stored as model, which GitOps tools report as drift", fix, warning=True)

    @property
    def is_editable(self) -> bool:
        """The text of a block with an anchor may stand for other places too."""
        return self.name in self.predictor.keys and not self.predictor.children[self.name].is_shared

    @property
    def additions(self) -> Manifest:
        implies_v2 = self.name in V2_BLOCKS and "protocolVersion" not in self.predictor.value[self.name]
        return {"modelFormat": {"name": self.name}} | ({"protocolVersion": "v2"} if implies_v2 else {})


def legacy_blocks(document: Document) -> Iterator[LegacyBlock]:
    """Those that admission would turn into `model`."""
    mode = document.find(f"metadata.annotations[{MODE_ANNOTATION}]")
    if not INFERENCE_SERVICE.describes(document.object) or (mode and mode.value == DeploymentMode.MODEL_MESH):
        return
    canaries = document.find("spec.canary")
    for canary in (None, *range(len(canaries.children) if canaries else 0)):
        predictor = document.find("spec.predictor" if canary is None else f"spec.canary[{canary}].predictor")
        names = [name for name in (*LEGACY_BLOCKS, "model") if name in predictor.children] if predictor else []
        if predictor and len(names) == 1 and names != ["model"] and isinstance(predictor.value[names[0]], dict):
            yield LegacyBlock(names[0], canary, predictor)


def rewrite(source: Source, documents: Sequence[Document]) -> tuple[Source, int]:
    """The file with its legacy blocks rewritten, and their number; or unchanged, if it would then read wrongly."""
    line_starts = [0, *(newline.end() for newline in re.finditer("\r\n?|[\n\x85\u2028\u2029]", source.text))]
    edits: set[_Edit] = set()
    intended, count = [], 0
    for document in documents:
        intended.append(obj := copy.deepcopy(document.object))
        for block in legacy_blocks(document):
            if block.is_editable:
                edits.update(_edits(block, source.text, line_starts))
                holder = obj["spec"] if block.canary is None else obj["spec"]["canary"][block.canary]
                holder["predictor"]["model"] = holder["predictor"].pop(block.name) | block.additions
                count += 1
    pieces, end = [], 0
    for offset, length, text in sorted(edits):
        pieces += [source.text[end:offset], text]
        end = offset + length
    rewritten = replace(source, text="".join(pieces) + source.text[end:])
    try:
        is_right = count and [document.object for document in parse_documents(rewritten)] == intended
    except FileError:
        is_right = False
    return (rewritten, count) if is_right else (source, 0)


def _edits(block: LegacyBlock, text: str, line_starts: Sequence[int]) -> Iterator[_Edit]:
    key, body = block.predictor.keys[block.name], block.predictor.children[block.name]
    key_offset, body_offset = (line_starts[node.line - 1] + node.column - 1 for node in (key, body))
    is_quoted = text[key_offset] in "\"'"
    yield key_offset + is_quoted, len(block.name), "model"

    newline = "\r\n" if "\r\n" in text[key_offset : key_offset + 1000] else "\n"
    if body.is_flow:
        fields = json.dumps(block.additions)[1:-1]
        fields = fields if is_quoted else fields.replace('"', "")
        first = next(iter(body.keys.values()), None)
        if first and first.line > body.line:
            indent = text[line_starts[first.line - 1] :][: first.column - 1]
            yield body_offset + 1, 0, f"{newline}{indent}{fields},"
        else:
            yield body_offset + 1, 0, f"{fields}, " if first else fields
        return
    indent, step = " " * (body.column - 1), " " * max(body.column - key.column, 1)
    lines = ["modelFormat:", f"{step}name: {block.name}", *(["protocolVersion: v2"] * (len(block.additions) - 1))]
    yield line_starts[key.line], 0, "".join(f"{indent}{line}{newline}" for line in lines)
