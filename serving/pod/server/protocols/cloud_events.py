"""A request that comes as a CloudEvent, as from Knative Eventing, is answered with one."""

import datetime
import os
from typing import Any

from msgspec import Raw, Struct

from serving.http.messages import Response
from serving.pod.server.protocols.bodies import encode_json, new_id

_STRUCTURED = b"application/cloudevents+json"
_REQUIRED = {"id", "source", "specversion", "type"}


class Event(Struct):
    attributes: dict[str, Any]
    is_binary: bool
    """Whether the attributes are headers, and not part of the body."""

    def reply(self, model_name: str, response: Response) -> Response:
        kept = self.attributes if os.environ.get("CE_MERGE", "").lower() == "true" else {}
        attributes = {"specversion": "1.0"} | kept
        attributes |= {
            "id": new_id(),
            "time": datetime.datetime.now(datetime.UTC).isoformat(),
            "type": os.environ.get("CE_TYPE", "io.kserve.inference.response"),
            "source": os.environ.get("CE_SOURCE", f"io.kserve.inference.{model_name}"),
        }
        if not self.is_binary:
            assert isinstance(response.body, bytes)
            body = encode_json(attributes | {"data": Raw(response.body)})
            return Response(200, [(b"content-type", _STRUCTURED)], body)
        headers = [(f"ce-{name}".encode(), value.encode("latin-1", "replace")) for name, value in attributes.items()]
        return Response(200, [*response.headers, *headers], response.body)


def binary_event(headers: dict[bytes, bytes]) -> Event | None:
    if b"ce-id" not in headers:
        return None
    found = {
        name[3:].decode("latin-1"): value.decode("latin-1")
        for name, value in headers.items()
        if name.startswith(b"ce-")
    }
    return Event(found, is_binary=True) if found.keys() >= _REQUIRED else None


def unwrap(payload: Any, headers: dict[bytes, bytes]) -> tuple[Any, Event | None]:
    """The request within, and the event to answer."""
    if event := binary_event(headers):
        return payload, event
    attributes = {}
    if type(payload) is dict and "data" in payload and payload.keys() >= _REQUIRED:
        payload, attributes = payload.pop("data"), payload
    is_structured = headers.get(b"content-type", b"").startswith(_STRUCTURED)
    return payload, Event(attributes, is_binary=False) if is_structured else None
