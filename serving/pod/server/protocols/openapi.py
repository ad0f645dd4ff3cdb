"""The list of routes for people and tools, at the addresses that KServe's servers have it."""

import re
from collections.abc import Iterable
from typing import Any

from serving.http.messages import Request, Response

PATH = "/openapi.json"

_SWAGGER = "https://cdn.jsdelivr.net/npm/swagger-ui-dist@5"
_PAGE = f"""<!doctype html>
<title>Model server</title>
<link rel="stylesheet" href="{_SWAGGER}/swagger-ui.css">
<main id="routes"></main>
<script src="{_SWAGGER}/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({{url: ".{PATH}", dom_id: "#routes"}})</script>
"""


def document(routes: Iterable[tuple[str, str, str]]) -> dict[str, Any]:
    """Each route is its method, path and summary."""
    paths = {path: {method.lower(): _operation(method, path, summary)} for method, path, summary in routes}
    return {"openapi": "3.1.0", "info": {"title": "Model server", "version": "2"}, "paths": paths}


async def page(request: Request, _: str) -> Response:
    return Response(200, [(b"content-type", b"text/html; charset=utf-8")], _PAGE.encode())


def _operation(method: str, path: str, summary: str) -> dict[str, Any]:
    names = re.findall(r"\{(\w+)\}", path)
    operation = {
        "summary": summary,
        "parameters": [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names],
        "responses": {"200": {"description": "Success"}},
    }
    body = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}
    return operation | body if method == "POST" else operation
