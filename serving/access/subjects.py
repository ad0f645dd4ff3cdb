"""Which model a request is for, as far as its path or its first bytes tell."""

import re
from functools import lru_cache
from urllib.parse import unquote

from serving.http.messages import Request

_MODEL = re.compile(rb"/v[12]/models/([^/:]{1,253})(?:[/:]|$)")
_READS = re.compile(
    rb"/(v[12](/health/\w+|/models(/[^/:]+(/versions/[^/]+)?(/ready|/metadata)?)?)?|openai/v1/models|"
    rb"metrics|healthz?|readyz|livez|ping|docs|openapi\.json)?/?"
)
GRPC_SERVICE = b"/inference.GRPCInferenceService/"
_READING_CALLS = frozenset(
    GRPC_SERVICE + name
    for name in b"ServerLive ServerReady ServerMetadata ModelReady ModelMetadata RepositoryIndex".split()
) | {b"/grpc.health.v1.Health/Check", b"/grpc.health.v1.Health/Watch", b"/v2/repository/index"}
INFER_CALL = GRPC_SERVICE + b"ModelInfer"

_LONGEST_PATH = 400


def model_in_path(request: Request) -> str | None:
    """None for a question about health or metadata, which would dilute the counts. Empty if no model is named."""
    path = request.path
    return _model_in(request.method in (b"GET", b"HEAD"), path) if len(path) <= _LONGEST_PATH else ""


@lru_cache(1024)
def _model_in(only_reads: bool, path: bytes) -> str | None:
    if path in _READING_CALLS or (only_reads and _READS.fullmatch(path)):
        return None
    match = _MODEL.match(path.replace(b"%3A", b":"))
    return unquote(match[1]) if match else ""


def model_in_message(start: bytes) -> str:
    """Of a ModelInfer call. Protobuf writes field 1 first; a name under 128 bytes has its length in one."""
    is_plain = start[:1] == b"\0" and start[5:6] == b"\x0a" and len(start) > 6 and start[6] < min(128, len(start) - 6)
    return start[7 : 7 + start[6]].decode(errors="replace") if is_plain else ""
