"""Records as blob storage holds them: JSON, CSV or Parquet, in the shapes that KServe's logs have."""

import asyncio
import base64
import csv
import io
import json
from typing import Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

import msgspec

from serving.http.errors import HttpError
from serving.http.messages import Handler, Request, Response
from serving.pod.agent.logger.records import BUDGET_BYTES, Record, Source, rfc3339
from serving.pod.agent.options import Options

EXTENSION_HEADER = "x-log-marshal-extension"

_COLUMNS = (
    *("url", "bytes", "contentType", "reqType", "id", "sourceUri", "inferenceService"),
    *("namespace", "component", "endpoint", "metadata", "annotations", "certName", "tlsSkipVerify"),
)
_CONTENT_TYPES = {"json": b"application/json", "csv": b"text/csv", "parquet": b"application/octet-stream"}

Document = dict[str, Any]


def document(record: Record, source: Source, options: Options) -> Document:
    fields = {
        "url": _url_object(options.log_url),
        "bytes": base64.b64encode(record.payload).decode(),
        "contentType": record.content_type,
        "reqType": record.type,
        "id": record.id,
        "sourceUri": _url_object(source.uri),
        "inferenceService": source.inference_service,
        "namespace": source.namespace,
        "component": source.component,
        "endpoint": source.endpoint,
        "metadata": record.metadata,
        "annotations": source.annotations,
        "certName": options.logger_ca_cert_file,
        "tlsSkipVerify": options.logger_tls_skip_verify,
        "occurrenceTime": rfc3339(record.time),
    }
    return {name: value for name, value in fields.items() if value or name == "bytes"}


def extension_of(format_: str) -> str:
    return format_ if format_ in _CONTENT_TYPES else "json"


def encode(documents: list[Document], extension: str) -> bytes:
    if extension == "json":
        return msgspec.json.encode(documents[0] if len(documents) == 1 else documents)
    rows = [{column: _cell(column, each.get(column)) for column in _COLUMNS} for each in documents]
    return _csv(rows) if extension == "csv" else _parquet(rows)


def marshaller(extension: str) -> Handler:
    """`encode` as an HTTP service, for other containers of the pod."""

    async def handle(request: Request) -> Response:
        if request.method != b"POST":
            raise HttpError(405, "use POST")
        body = await request.read(2 * BUDGET_BYTES)
        try:
            content = await asyncio.to_thread(encode, msgspec.json.decode(body, type=list[Document]), extension)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise HttpError(400, f"the body must be a JSON list of records: {error}") from error
        headers = [(b"content-type", _CONTENT_TYPES[extension]), (EXTENSION_HEADER.encode(), extension.encode())]
        return Response(200, headers, content)

    return handle


def _url_object(url: str) -> Document:
    """Go's `url.URL` as JSON, which leaves the user out."""
    parts = urlsplit(url)
    return {
        "Scheme": parts.scheme,
        "Opaque": "",
        "User": None if parts.username is None else {},
        "Host": parts.netloc.rpartition("@")[2],
        "Path": unquote(parts.path),
        "RawPath": "",
        "OmitHost": False,
        "ForceQuery": False,
        "RawQuery": parts.query,
        "Fragment": parts.fragment,
        "RawFragment": "",
    }


def _cell(column: str, value: Any) -> str | bool:
    if column == "tlsSkipVerify":
        return bool(value)
    if not value:
        return ""
    if column in ("url", "sourceUri"):
        scheme, host, path, query = (value.get(part) or "" for part in ("Scheme", "Host", "Path", "RawQuery"))
        return str(urlunsplit((scheme, host, quote(path), query, value.get("Fragment") or "")))
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)


def _csv(rows: list[dict[str, str | bool]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(row | {"tlsSkipVerify": str(row["tlsSkipVerify"]).lower()} for row in rows)
    return text.getvalue().encode()


def _parquet(rows: list[dict[str, str | bool]]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    schema = pyarrow.schema(
        pyarrow.field(column, pyarrow.bool_() if column == "tlsSkipVerify" else pyarrow.string(), nullable=False)
        for column in _COLUMNS
    )
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), content)
    return content.getvalue()
