"""The report port: the counts for the manager, for Prometheus and for `salver top`."""

import hmac
from time import monotonic

import msgspec

from serving.access.control import AccessControl
from serving.access.keys import sign
from serving.access.layout import COUNTS_PATH, METRICS_PATH, REPORT_PATH
from serving.access.reports import SIGNATURE_HEADER, Inquiry, Report
from serving.http.errors import HttpError
from serving.http.headers import JSON, first
from serving.http.messages import Request, Response

_LARGEST_INQUIRY = 2 * 2**20


async def report_page(control: AccessControl, request: Request, *, lacks_room: bool = False) -> Response:
    path = request.path.decode("latin-1")
    if path == REPORT_PATH:
        signature = first(request.headers, SIGNATURE_HEADER) or b""
        return _report(control, await request.read(_LARGEST_INQUIRY), signature, lacks_room)
    if path == COUNTS_PATH:
        return Response(200, JSON, msgspec.json.encode(control.counter.counts()))
    if path == METRICS_PATH:
        # prometheus-client adds a tenth to a router's memory, which one that is never scraped need not pay.
        from serving.access.exposition import counts_page

        return counts_page(control.counter.counts())
    raise HttpError(404, f"this port serves {METRICS_PATH} and {COUNTS_PATH}")


def _report(control: AccessControl, body: bytes, signature: bytes, lacks_room: bool) -> Response:
    """Each side signs, since the other's address may since have gone to somebody else's pod."""
    token, counter, rate_limit = control.token, control.counter, control.rate_limit
    if not (token and hmac.compare_digest(signature, sign(token, b"inquiry", body))):
        raise HttpError(403, "only Salver's manager may ask for this")
    inquiry = msgspec.json.decode(body, type=Inquiry)
    rate_limit.replicas = max(inquiry.replicas, 1)
    rate_limit.grant(inquiry.grants, monotonic())
    report = Report(
        counter.process,
        counter.clock,
        counter.tally,
        counter.arrivals,
        counter.busy_seconds,
        rate_limit.usage(),
        control.fingerprint,
        counter.unanswered_seconds,
        lacks_room,
    )
    answer = msgspec.json.encode(report)
    return Response(200, [*JSON, (SIGNATURE_HEADER, sign(token, b"report", signature, answer))], answer)
