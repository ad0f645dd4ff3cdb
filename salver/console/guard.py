"""Keeps other web sites out. The console acts with its user's credentials, and any page can address loopback."""

from aiohttp import web
from aiohttp.typedefs import Handler

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@web.middleware
async def refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "").lower()
    name, colon, port = host.rpartition(":")
    # A site that has pointed its own name at loopback still sends that name. Any port will do, for `ssh -L`.
    if (name if colon and port.isdecimal() else host) not in _LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="The console answers only to 127.0.0.1 and localhost.\n")
    foreign = request.headers.get("Origin", f"http://{host}").lower() != f"http://{host}"
    # Browsers leave Origin off an image or a link, and say here where it came from. A link to the page is welcome.
    cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none") and request.path != "/"
    if foreign or cross_site:
        raise web.HTTPForbidden(text="The console answers only its own page.\n")
    return await handler(request)


async def add_protective_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
