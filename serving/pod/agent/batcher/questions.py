"""What a caller asks, and with which other callers it may be asked."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw

from serving.http.body import DEFAULT_BODY_LIMIT
from serving.http.codings import codings_of, decode
from serving.http.errors import HttpError
from serving.http.headers import JSON, Headers, first, without
from serving.http.messages import Request
from serving.http.proxy import forwarded_headers
from serving.http.turns import Turns
from serving.pod.agent.batcher.arrays import elements
from serving.pod.agent.batcher.shapes import shape_of
from serving.text import decode_text

LARGEST_JOINED = 8 * 2**20
MOST_STRINGS = 20_000

# These name one request, or tell how it travelled. A batch has none of them, and they keep no requests apart.
_OF_ONE_REQUEST = re.compile(
    rb"b3|ce-id|forwarded|traceparent|tracestate|user-agent|via|x-amzn-trace-id|x-b3-.*|x-cloud-trace-context"
    rb"|x-envoy-.*|x-forwarded-for|x-real-ip|x-request-id"
)


@dataclass
class Question:
    headers: Headers
    body: bytes
    kind: Hashable | None = None
    """Is equal for questions that may be joined, and None for one that must be asked alone."""
    members: dict[str, Raw] = field(default_factory=dict)
    instances: Sequence[Raw] = ()


class _Object(msgspec.Struct):
    instances: Raw


async def read_question(request: Request, body: bytes, most_instances: int, turns: Turns) -> Question:
    """What cannot be understood is left as it is, for the server to judge."""
    question = Question(without(forwarded_headers(request), b"accept-encoding"), body)
    if codings := codings_of(question.headers):
        try:
            question.body = await decode(body, codings, request.share, DEFAULT_BODY_LIMIT)
        except HttpError as error:
            if error.status == 415:
                return question
            raise
        question.headers = without(question.headers, b"content-encoding")
    async with turns.take():
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            _understand(question, request, most_instances)
    return question


def shared_headers(headers: Headers) -> Headers:
    return [header for header in headers if not _OF_ONE_REQUEST.fullmatch(header[0])]


def join(questions: Sequence[Question]) -> bytes:
    instances = [instance for question in questions for instance in question.instances]
    return msgspec.json.encode({**questions[0].members, "instances": instances})


def _understand(question: Question, request: Request, most_instances: int) -> None:
    body = question.body
    if len(body) <= LARGEST_JOINED and not body.startswith(b'{"'):
        body = decode_text(body).encode()
    array = msgspec.json.decode(body, type=_Object).instances
    if body is not question.body:
        request.share.add(len(body))
    question.body = body
    question.headers = [*without(question.headers, b"content-type"), *JSON]
    is_event = first(question.headers, b"ce-specversion") is not None
    if is_event or len(body) > LARGEST_JOINED or body.count(b'"') > 2 * MOST_STRINGS:
        return
    if not (instances := elements(array, most_instances)):
        return

    members = msgspec.json.decode(body, type=dict[str, Raw])
    # The order matters where instances differ: nothing says that each of them then gives one prediction.
    shapes = tuple(shape_of(bytes(instance)) for instance in instances)
    request.share.add(128 * (len(members) + len(instances)))
    question.members, question.instances = members, instances
    question.kind = (
        request.target,
        tuple(sorted(shared_headers(question.headers), key=lambda header: header[0])),
        frozenset((name, bytes(value)) for name, value in members.items() if name != "instances"),
        shapes if len(set(shapes)) > 1 else shapes[0],
    )
