"""V2 over gRPC, and gRPC's health check."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import Struct

from serving.http import grpc
from serving.http.errors import HttpError
from serving.http.messages import Request, Response
from serving.pod.server.inference import Inference
from serving.pod.server.protocols.bodies import BYTES_PER_VALUE, encode_json, new_id, too_many_values
from serving.pod.server.protocols.grpc_messages import message
from serving.pod.server.protocols.metadata import SERVER, model_metadata
from serving.pod.server.protocols.tensors import datatype_of, flat_values, raw_values, read_input, table_of
from serving.pod.server.protocols.v2 import refuse_classification
from serving.pod.server.repository import Models
from serving.pod.server.tables.forms import BadInput, Outputs, Table, shown

_SERVICE = b"/inference.GRPCInferenceService/"
_HEALTH = b"/grpc.health.v1.Health/Check"
_SERVING, _NOT_SERVING = 1, 2

PROBES = frozenset({_HEALTH, *(_SERVICE + name for name in (b"ServerLive", b"ServerReady", b"ModelReady"))})

_CONTENTS = {
    "BOOL": "bool_contents",
    "BYTES": "bytes_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
}


class GrpcCall(Struct):
    id: str
    outputs: Sequence[str]
    is_raw: bool
    """A caller that sends raw bytes is answered so."""
    send_limit: int

    def response(self, model_name: str, outputs: Outputs) -> Response:
        answer = message("InferResponse")(model_name=model_name, id=self.id)
        is_raw = self.is_raw or any(datatype_of(array.dtype) not in _CONTENTS for array in outputs.values())
        for name, array in outputs.items():
            tensor = answer.outputs.add(name=name, datatype=datatype_of(array.dtype), shape=array.shape)
            if is_raw:
                answer.raw_output_contents.append(raw_values(array))
            else:
                values = flat_values(array)
                contents = getattr(tensor.contents, _CONTENTS[tensor.datatype])
                contents.extend(map(str.encode, values) if tensor.datatype == "BYTES" else values)
        if len(data := answer.SerializeToString()) > self.send_limit:
            raise HttpError(413, f"the answer is larger than --grpc_max_send_message_length, {self.send_limit} bytes")
        return grpc.unary_response(data)


class GrpcRoutes:
    def __init__(self, models: Models, inference: Inference, receive_limit: int, send_limit: int) -> None:
        self._models, self._inference = models, inference
        self._receive_limit, self._send_limit = receive_limit, send_limit
        self._methods: dict[bytes, tuple[str, Callable[[Any], Awaitable[Any]]]] = {
            _SERVICE + b"ServerLive": ("Empty", self._live),
            _SERVICE + b"ServerReady": ("Empty", self._ready),
            _SERVICE + b"ServerMetadata": ("Empty", self._server_metadata),
            _SERVICE + b"ModelReady": ("Named", self._model_ready),
            _SERVICE + b"ModelMetadata": ("Named", self._model_metadata),
            _SERVICE + b"RepositoryIndex": ("IndexRequest", self._index),
            _SERVICE + b"RepositoryModelLoad": ("Change", partial(self._change, models.load)),
            _SERVICE + b"RepositoryModelUnload": ("Change", partial(self._change, models.unload)),
            _HEALTH: ("Named", self._health),
        }

    async def handle(self, request: Request) -> Response:
        if request.target == _SERVICE + b"ModelInfer":
            return await self._infer(request, await grpc.read_message(request, self._receive_limit))
        if request.target not in self._methods:
            raise HttpError(501, f"this server has no method {shown(request.target.decode('latin-1'))}")
        kind, method = self._methods[request.target]
        answer = await method(_parse(kind, await grpc.read_message(request, self._receive_limit)))
        return grpc.unary_response(answer.SerializeToString())

    def _infer(self, request: Request, data: bytes) -> Awaitable[Response]:
        infer = _parse("InferRequest", data)
        decode = partial(_decode, infer, self._inference.body_limit, self._send_limit)
        return self._inference.answer(request, infer.model_name, decode, len(data))

    async def _live(self, _: Any) -> Any:
        return message("Flag")(value=True)

    async def _ready(self, _: Any) -> Any:
        return message("Flag")(value=await self._models.is_ready())

    async def _health(self, _: Any) -> Any:
        return message("Health")(status=_SERVING if await self._models.is_ready() else _NOT_SERVING)

    async def _server_metadata(self, _: Any) -> Any:
        return message("ServerMetadata")(**SERVER)

    async def _model_ready(self, named: Any) -> Any:
        self._models.get(named.name)
        return message("Flag")(value=True)

    async def _model_metadata(self, named: Any) -> Any:
        model = self._models.get(named.name).model
        facts = model_metadata(named.name, model)
        answer = message("ModelMetadata")(name=named.name, platform=model.platform)
        for side in ("inputs", "outputs"):
            for tensor in facts[side]:
                getattr(answer, side).add(name=tensor["name"], datatype=tensor["datatype"], shape=tensor["shape"])
        if model.classes:
            answer.properties.add(key="classes", value=encode_json(model.classes).decode())
        return answer

    async def _index(self, wanted: Any) -> Any:
        return message("Index")(models=await self._models.index(wanted.ready))

    async def _change(self, change: Callable[[str], Awaitable[None]], names: Any) -> Any:
        await change(name := names.second_name or names.first_name)
        return message("Changed")(model_name=name, is_done=True)


def _parse(kind: str, data: bytes) -> Any:
    try:
        return message(kind).FromString(data)
    except DecodeError:
        raise HttpError(400, "the message is not valid protobuf for this method") from None


def _decode(request: Any, limit: int, send_limit: int) -> tuple[Table, GrpcCall]:
    raw = request.raw_input_contents
    if raw and len(raw) != len(request.inputs):
        raise BadInput(f"it has {len(request.inputs)} inputs, and {len(raw)} raw_input_contents")
    inputs = []
    for number, tensor in enumerate(request.inputs):
        if raw and tensor.contents.ListFields():
            raise BadInput(f"input {shown(tensor.name)} has contents as well as raw_input_contents")
        data = raw[number] if raw else _contents(tensor, limit)
        content_type = _parameters(tensor).get("content_type")
        inputs.append(read_input(tensor.name, tensor.datatype, list(tensor.shape), data, content_type, limit))
    for output in request.outputs:
        refuse_classification(output.name, _parameters(output))
    call = GrpcCall(request.id or new_id(), [output.name for output in request.outputs], bool(raw), send_limit)
    return table_of(inputs, _parameters(request).get("content_type")), call


def _contents(tensor: Any, limit: int) -> list[Any]:
    field = _CONTENTS.get(tensor.datatype.upper())
    values = getattr(tensor.contents, field) if field else ()
    if len(values) > limit // BYTES_PER_VALUE:
        raise too_many_values(limit)
    if field and not values:
        raise BadInput(f"input {shown(tensor.name)} has no {field}, where {tensor.datatype} has its values")
    return list(values)


def _parameters(holder: Any) -> dict[str, str]:
    return {entry.key: entry.value.string_param for entry in holder.parameters}
