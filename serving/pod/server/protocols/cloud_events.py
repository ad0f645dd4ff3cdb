"""A V1 request that comes as a CloudEvent, as from Knative Eventing, is answered with one."""

import datetime
import os
from typing import Any

from msgspec import Struct

from serving.http.headers import JSON, Headers
from serving.http.messages import Response
from serving.pod.server.protocols.bodies import encode_json, new_id

_STRUCTURED = b"application/cloudevents+json"
_REQUIRED = {"id", "source", "specversion", "type"}


class Event(Struct):
    attributes: dict[str, Any]
    is_binary: bool
    """Whether the attributes are headers, and not part of the body."""

    def reply(self, model_name: str, data: Any) -> Response:
        kept = self.attributes if os.environ.get("CE_MERGE", "").lower() == "true" else {}
        attributes = {"specversion": "1.0"} | kept
        attributes |= {
            "id": new_id(),
            "time": datetime.datetime.now(datetime.UTC).isoformat(),
            "type": os.environ.get("CE_TYPE", "io.kserve.inference.response"),
            "source": os.environ.get("CE_SOURCE", f"io.kserve.inference.{model_name}"),
        }
        if not self.is_binary:
            return Response(200, [(b"content-type", _STRUCTURED)], encode_json(attributes | {"data": data}))
        headers = [(f"ce-{name}".encode(), value.encode("latin-1", "replace")) for name, value in attributes.items()]
        return Response(200, [*JSON, *headers], encode_json(data))


def unwrap(payload: Any, headers: Headers) -> tuple[Any, Event | None]:
    """The request within, and the event to answer."""
    attributes, is_structured = {}, False
    for name, value in headers:
        if name.startswith(b"ce-"):
            attributes[name[3:].decode("latin-1")] = value.decode("latin-1")
        elif name == b"content-type":
            is_structured = value.startswith(_STRUCTURED)
    if attributes.keys() >= _REQUIRED:
        return payload, Event(attributes, is_binary=True)
    if type(payload) is dict and "data" in payload and payload.keys() >= _REQUIRED:
        return payload.pop("data"), Event(payload, is_binary=False) if is_structured else None
    return payload, Event({}, is_binary=False) if is_structured else None
