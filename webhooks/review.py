"""The AdmissionReview exchange: what a handler is asked, and the three answers it can give."""

import base64
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Self

import jsonpatch
import msgspec

from serving.api.problems import Problem
from serving.kube.objects import Manifest

API_VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")


class BadReview(ValueError):
    """The body is not an AdmissionReview."""


@dataclass(frozen=True)
class Request:
    namespace: str
    """A pod that is being created may not carry its namespace itself."""
    object: Manifest
    old_object: Manifest | None = None


@dataclass(frozen=True)
class Response:
    allowed: bool
    message: str = ""
    warnings: tuple[str, ...] = ()
    operations: tuple[Manifest, ...] = ()
    """A JSON patch."""
    code: int = 403


Handler = Callable[[Request], Awaitable[Response]]


def allow(warnings: Iterable[str] = ()) -> Response:
    return Response(True, warnings=tuple(warnings))


def deny(problems: Iterable[Problem | str] | str, warnings: Iterable[str] = ()) -> Response:
    lines = [problems] if isinstance(problems, str) else [str(problem) for problem in problems]
    message = lines[0] if len(lines) == 1 else f"{len(lines)} problems:" + "".join(f"\n  - {line}" for line in lines)
    return Response(False, message, tuple(warnings))


def patch(before: Manifest, after: Manifest) -> Response:
    """Allow, as changed. The raw objects are compared, so fields that Salver does not know survive."""
    operations = () if before == after else tuple(jsonpatch.make_patch(before, after).patch)
    return Response(True, operations=operations)


class _Kind(msgspec.Struct):
    kind: str = ""


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: str
    namespace: str = ""
    name: str = ""
    kind: _Kind = msgspec.field(default_factory=_Kind)
    object: Manifest | None = None
    old_object: Manifest | None = None


class Review(msgspec.Struct, rename="camel"):
    api_version: str
    request: _Request

    @classmethod
    def decode(cls, body: bytes) -> Self:
        try:
            review = msgspec.json.decode(body, type=cls)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise BadReview(f"the body is not an AdmissionReview: {error}") from error
        if review.api_version not in API_VERSIONS:
            raise BadReview(f"apiVersion must be one of {', '.join(API_VERSIONS)}")
        return review

    def answer(self, response: Response) -> bytes:
        """In the version that was sent: KServe's stock configurations ask for v1beta1."""
        body: Manifest = {"uid": self.request.uid, "allowed": response.allowed}
        if not response.allowed:
            body["status"] = {"code": response.code, "message": response.message}
        if response.warnings:
            # The API server sends each as a header, and drops one that holds a line break.
            body["warnings"] = [" ".join(warning.split()) for warning in response.warnings]
        if response.operations:
            body["patchType"] = "JSONPatch"
            body["patch"] = base64.b64encode(msgspec.json.encode(response.operations)).decode()
        return msgspec.json.encode({"apiVersion": self.api_version, "kind": "AdmissionReview", "response": body})
