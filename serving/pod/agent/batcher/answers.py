"""The server's answer as each caller gets it: with `message`, `batchId` and `predictions`, as KServe's batcher has."""

from collections.abc import Sequence
from uuid import uuid4

import msgspec
from msgspec import Raw

from serving.http.errors import HttpError
from serving.http.headers import JSON, Headers, without
from serving.http.messages import Response
from serving.pod.agent.batcher.arrays import elements

LARGEST_AMENDED = 16 * 2**20
_LONGEST_MESSAGE = 2**20
_INVALID = (msgspec.DecodeError, UnicodeError, RecursionError)
# What these say of the server's bytes is untrue of ours.
_OF_THE_BODY = (b"content-type", b"content-encoding", b"content-md5", b"digest", b"etag")


class Unsplittable(Exception):
    """The server does not answer such requests with one prediction for each instance, and nothing else."""


class _Ours(msgspec.Struct, rename="camel"):
    message: Raw = Raw()
    batch_id: Raw = Raw()
    predictions: Raw = Raw()


class _Joined(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Any other member could be about one caller's instances, or about all of them."""

    predictions: Raw
    model_name: str | msgspec.UnsetType = msgspec.UNSET
    model_version: str | int | msgspec.UnsetType | None = msgspec.UNSET


def for_one(status: int, headers: Headers, body: bytes) -> Response:
    """The answer to a request that went alone. It keeps all that the server said."""
    failed = status >= 400
    if len(body) > (_LONGEST_MESSAGE if failed else LARGEST_AMENDED):
        return Response(status, headers, body)
    added = {"message": body.decode(errors="replace") if failed else "", "batchId": "" if failed else str(uuid4())}
    try:
        has = msgspec.json.decode(body, type=_Ours)
    except _INVALID:
        if not failed:
            return Response(status, headers, body)
        has, body = _Ours(), b"{}"
    present = {"message": has.message, "batchId": has.batch_id, "predictions": has.predictions}
    missing = {name: added.get(name) for name, value in present.items() if not len(value)}
    rest = body.lstrip()[1:]
    comma = b"," if missing and not rest.lstrip().startswith(b"}") else b""
    return Response(status, _own(headers), msgspec.json.encode(missing)[:-1] + comma + rest)


def for_each(headers: Headers, body: bytes, counts: Sequence[int]) -> list[Response]:
    """Each caller's part of the answer to a batch. Raises Unsplittable."""
    try:
        joined = msgspec.json.decode(body, type=_Joined)
    except msgspec.ValidationError:
        raise Unsplittable("its answer has other members than predictions, model_name and model_version") from None
    except _INVALID:
        raise Unsplittable("its answer is not JSON, or holds NaN") from None
    predictions = elements(joined.predictions, sum(counts))
    if predictions is None or len(predictions) != sum(counts):
        raise Unsplittable("it does not give one prediction for each instance")
    common = {"message": "", "batchId": str(uuid4())}
    common |= {name: value for name, value in msgspec.structs.asdict(joined).items() if value is not msgspec.UNSET}
    responses, start = [], 0
    for count in counts:
        part = {**common, "predictions": predictions[start : start + count]}
        responses.append(Response(200, _own(headers), msgspec.json.encode(part)))
        start += count
    return responses


def failure(error: HttpError) -> Response:
    body = msgspec.json.encode({"message": str(error), "batchId": "", "predictions": None})
    return Response(error.status, (*JSON, *error.headers), body)


def _own(headers: Headers) -> Headers:
    return [*without(headers, *_OF_THE_BODY), *JSON]
