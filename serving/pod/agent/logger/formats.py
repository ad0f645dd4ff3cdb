"""Records as blob storage holds them: JSON, CSV or Parquet, in the shapes that KServe's logs have."""

import asyncio
import base64
import io
import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

import msgspec

from serving.http.errors import HttpError
from serving.http.messages import Handler, Request, Response
from serving.pod.agent.logger.backlog import BACKLOG_BYTES
from serving.pod.agent.logger.records import Record, Source, compact_json, rfc3339
from serving.pod.agent.options import Options

EXTENSION_HEADER = "x-log-marshal-extension"

COPIES = {"json": 3, "csv": 3, "parquet": 7}
"""How many times its payloads' size an object takes in memory while it is made and stored."""

_COLUMNS = (
    *("url", "bytes", "contentType", "reqType", "id", "sourceUri", "inferenceService"),
    *("namespace", "component", "endpoint", "metadata", "annotations", "certName", "tlsSkipVerify"),
)
_CONTENT_TYPES = {"json": b"application/json", "csv": b"text/csv", "parquet": b"application/octet-stream"}

Document = dict[str, Any]
_Row = dict[str, bytes | bool]


def document(record: Record, source: Source, options: Options) -> Document:
    codings = b"+".join(record.codings).decode(errors="replace")
    fields = {
        "url": _url_object(options.log_url),
        "bytes": record.payload,  # Each format writes it as base64.
        "contentType": record.content_type + (f"; content-encoding={codings}" if codings else ""),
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
    kept: Document = {name: value for name, value in fields.items() if value or name == "bytes"}
    return kept | {"status": record.status} if options.log_failures else kept


def extension_of(format_: str) -> str:
    return format_ if format_ in _CONTENT_TYPES else "json"


def encode(documents: list[Document], extension: str) -> bytes:
    if extension == "json":
        return msgspec.json.encode(documents[0] if len(documents) == 1 else documents)
    columns = (*_COLUMNS, "status") if any("status" in each for each in documents) else _COLUMNS
    rows = [{column: _cell(column, each.get(column)) for column in columns} for each in documents]
    return _csv(columns, rows) if extension == "csv" else _parquet(columns, rows)


def marshaller(extension: str) -> Handler:
    """`encode` as an HTTP service, for other containers of the pod."""

    async def handle(request: Request) -> Response:
        if request.method != b"POST":
            raise HttpError(405, "use POST")
        body = await request.read(BACKLOG_BYTES)
        await request.share.reserve(COPIES[extension] * len(body), answer=True)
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


def _cell(column: str, value: Any) -> bytes | bool:
    if column == "tlsSkipVerify":
        return bool(value)
    if not value:
        return b""
    if isinstance(value, bytes):
        return base64.b64encode(value)
    if column in ("url", "sourceUri"):
        scheme, host, path, query = (value.get(part) or "" for part in ("Scheme", "Host", "Path", "RawQuery"))
        value = urlunsplit((scheme, host, quote(path), query, value.get("Fragment") or ""))
    return (value if isinstance(value, str) else compact_json(value)).encode()


def _csv(columns: tuple[str, ...], rows: list[_Row]) -> bytes:
    """The `csv` module would hold each payload twice more, at four bytes for a character."""
    pieces = [",".join(columns).encode(), b"\n"]
    for row in rows:
        for cell in row.values():
            text = str(cell).lower().encode() if isinstance(cell, bool) else cell
            pieces += (b'"%b"' % text.replace(b'"', b'""') if re.search(rb'[",\r\n]', text) else text, b",")
        pieces[-1] = b"\n"
    return b"".join(pieces)


def _parquet(columns: tuple[str, ...], rows: list[_Row]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    schema = pyarrow.schema(
        pyarrow.field(column, pyarrow.bool_() if column == "tlsSkipVerify" else pyarrow.string(), nullable=False)
        for column in columns
    )
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), content)
    return content.getvalue()
