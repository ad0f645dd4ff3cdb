"""The lists that an agent gives of models that load on demand."""

import gzip
import struct
from types import SimpleNamespace

import pytest

from serving.http.budget import Budget, Share
from serving.pod.agent.model_calls import Call, listing
from serving.pod.server.protocols.grpc_messages import message

ONLY_READY = message("IndexRequest")(ready=True).SerializeToString()
GRPC = {b"content-type": b"application/grpc"}


def framed(data, is_compressed=False):
    return struct.pack(">?I", is_compressed, len(data)) + data


QUESTIONS = {
    "JSON": ({}, b'{"ready": true}'),
    "JSON with a byte order mark": ({}, b'\xef\xbb\xbf{"ready": true}'),
    "compressed JSON": ({b"content-encoding": b"gzip"}, gzip.compress(b'{"ready": true}')),
    "a call": (GRPC, framed(ONLY_READY)),
    "a compressed call": (GRPC | {b"grpc-encoding": b"gzip"}, framed(gzip.compress(ONLY_READY), True)),
}


@pytest.mark.parametrize(("headers", "body"), QUESTIONS.values(), ids=list(QUESTIONS))
async def test_the_index_has_only_ready_models_however_that_is_asked(headers, body):
    request = SimpleNamespace(headers=list(headers.items()), session=True, share=Share(Budget()))
    index = (await listing(request, Call("index"), body, {"sound": True, "broken": False})).body
    assert (b"sound" in index, b"broken" in index) == (True, False)
