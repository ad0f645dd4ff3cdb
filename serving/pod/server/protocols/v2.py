"""V2 over HTTP, with the extension for binary tensors."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from serving.http.headers import JSON
from serving.http.messages import Response
from serving.pod.server.protocols.bodies import check_size, encode_json, new_id, parse_json
from serving.pod.server.protocols.cloud_events import Event, binary_event
from serving.pod.server.protocols.tensors import Input, datatype_of, flat_values, raw_values, read_input, table_of
from serving.pod.server.tables.forms import BadInput, Outputs, Table, shown

_JSON_LENGTH = b"inference-header-content-length"
_NONE: dict[str, Any] = {}


class _Input(Struct, gc=False):
    name: str
    shape: list[int]
    datatype: str
    data: list[Any] | None = None
    parameters: dict[str, Any] | None = None


class _Wanted(Struct, gc=False):
    name: str
    parameters: dict[str, Any] | None = None


class _Request(Struct, gc=False):
    inputs: list[_Input]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: list[_Wanted] | None = None


class _Output(Struct, gc=False, omit_defaults=True):
    name: str
    shape: tuple[int, ...]
    datatype: str
    parameters: dict[str, Any] | None
    data: list[Any] | None = None


class _Response(Struct, gc=False):
    model_name: str
    model_version: None
    id: str
    parameters: None
    outputs: list[_Output]


_decode_request = msgspec.json.Decoder(_Request).decode


class V2Call(Struct, gc=False):
    id: str
    outputs: Sequence[str]
    binary: dict[str, Any]
    """Whether each output that says so is wanted as bytes."""
    binary_by_default: bool
    event: Event | None

    def response(self, model_name: str, outputs: Outputs) -> Response:
        tensors, raw = [], []
        for name, array in outputs.items():
            if self.binary.get(name, self.binary_by_default):
                raw.append(raw_values(array))
                tensors.append(_Output(name, array.shape, datatype_of(array.dtype), {"binary_data_size": len(raw[-1])}))
            else:
                tensors.append(_Output(name, array.shape, datatype_of(array.dtype), None, flat_values(array)))
        body = encode_json(_Response(model_name, None, self.id, None, tensors))
        if raw:
            headers = [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(body))]
            response = Response(200, headers, b"".join((body, *raw)))
        else:
            response = Response(200, JSON, body)
        return self.event.reply(model_name, response) if self.event else response


def decode(body: bytes, headers: dict[bytes, bytes], limit: int) -> tuple[Table, V2Call]:
    length = headers.get(_JSON_LENGTH)
    at = len(body) if length is None else _json_length(length, body)
    request = _parse(body[:at], limit)

    inputs: list[Input] = []
    for tensor in request.inputs:
        parameters = tensor.parameters or _NONE
        data: list[Any] | bytes | None = tensor.data
        if data is None:
            size = parameters.get("binary_data_size")
            if type(size) is not int or not 0 <= size <= len(body) - at:
                raise BadInput(f"input {shown(tensor.name)} has no data, nor a binary_data_size that the body holds")
            data, at = body[at : at + size], at + size
        content_type = parameters.get("content_type")
        inputs.append(read_input(tensor.name, tensor.datatype, tensor.shape, data, content_type, limit))
    if at < len(body):
        raise BadInput(f"the last {len(body) - at} bytes of the body belong to no input")

    parameters, wanted = request.parameters or _NONE, request.outputs
    binary = _binary_outputs(wanted) if wanted else _NONE
    names = [output.name for output in wanted] if wanted else ()
    call = V2Call(
        request.id or new_id(), names, binary, parameters.get("binary_data_output") is True, binary_event(headers)
    )
    return table_of(inputs, parameters.get("content_type")), call


def refuse_classification(name: str, parameters: Any) -> None:
    """Triton would answer with other values than the output's."""
    if "classification" in parameters:
        raise BadInput(f"output {shown(name)}: Triton's classification is not supported; ask for predict_proba")


def _json_length(length: bytes, body: bytes) -> int:
    if not length.strip().isdigit() or len(length) > 20 or int(length) > len(body):
        raise BadInput(f"Inference-Header-Content-Length must be a number up to the body's {len(body)} bytes")
    return int(length)


def _parse(text: bytes, limit: int) -> _Request:
    check_size(text, limit)
    try:
        return _decode_request(text)
    except (ValueError, RecursionError):
        pass
    try:
        return msgspec.convert(parse_json(text, limit), _Request, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"it is not a V2 request: {error}") from None


def _binary_outputs(wanted: list[_Wanted]) -> dict[str, Any]:
    binary = {}
    for output in wanted:
        refuse_classification(output.name, parameters := output.parameters or _NONE)
        if parameters.get("binary_data") is not None:
            binary[output.name] = parameters["binary_data"] is True
    return binary
