"""V1: `instances` in, `predictions` out, perhaps as a CloudEvent."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from serving.http.headers import JSON
from serving.http.messages import Response
from serving.pod.server.models.model import Fields
from serving.pod.server.protocols.bodies import encode_json, parse_json
from serving.pod.server.protocols.cloud_events import Event, unwrap
from serving.pod.server.protocols.tensors import listed_values
from serving.pod.server.tables.forms import BadInput, Columns, Outputs, Records, Rows, Table, aligned, shown


class V1Call(Struct):
    outputs: Sequence[str]
    event: Event | None
    id: str | None = None

    def response(self, model_name: str, outputs: Outputs) -> Response:
        response = Response(200, JSON, encode_json({"predictions": _predictions(outputs)}))
        return self.event.reply(model_name, response) if self.event else response


def decode(body: bytes, headers: dict[bytes, bytes], limit: int) -> tuple[Table, V1Call]:
    payload, event = unwrap(parse_json(body, limit), headers)
    instances = None
    if type(payload) is dict:
        instances = payload.get("instances") if payload.get("inputs") is None else payload["inputs"]
    if not instances or type(instances) not in (list, dict):
        raise BadInput('the body must be a JSON object with a non-empty list under "instances"')
    return _table(instances), V1Call(_output_names(payload.get("outputs")), event)


def _table(instances: list[Any] | dict[str, Any]) -> Table:
    if isinstance(instances, dict):
        return Columns(aligned(instances))
    first = instances[0]
    if type(first) is list and first and type(first[0]) is dict:
        instances = [record for group in instances for record in (group if type(group) is list else [group])]
    elif type(first) is not dict:
        return Rows(instances)
    for number, instance in enumerate(instances):
        if type(instance) is not dict:
            raise BadInput(f"instance {number} is {shown(instance)}, and the first is an object")
    return Records(instances)


def _output_names(outputs: Any) -> Sequence[str]:
    if outputs is None:
        return ()
    entries = outputs if type(outputs) is list else [outputs]
    names: list[Any] = [entry.get("name") if type(entry) is dict else entry for entry in entries]
    if not all(type(name) is str for name in names):
        raise BadInput('"outputs" must be a list of names, such as ["predict_proba"]')
    return names


def _predictions(outputs: Outputs) -> Any:
    """One output as it is, and several as one object for each row, as TensorFlow Serving answers."""
    columns = [listed_values(array) for array in outputs.values()]
    if len(columns) == 1 and not isinstance(outputs, Fields):
        return columns[0]
    if len({array.shape[:1] for array in outputs.values()}) != 1 or not isinstance(columns[0], list):
        return dict(zip(outputs, columns, strict=True))
    return [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
