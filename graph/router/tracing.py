"""OpenTelemetry spans. This module is imported only when an exporter is configured."""

from msgspec.structs import replace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from graph.router.headers import TRACE_CONTEXT
from graph.router.results import Call, Result, Runner
from serving.http.headers import encode_headers, without

_PROPAGATOR = TraceContextTextMapPropagator()


class Tracing:
    """Exports over OTLP/HTTP, as the standard OTEL_ variables say."""

    def __init__(self) -> None:
        resource = Resource.create({"service.name": "salver-router"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("salver.router")

    def around_graph(self, root: Runner) -> Runner:
        return _Traced(root, self._tracer, "graph", SpanKind.SERVER, {})

    def around_step(self, runner: Runner, node: str, step: str, *, calls_service: bool) -> Runner:
        kind = SpanKind.CLIENT if calls_service else SpanKind.INTERNAL
        attributes = {"salver.graph.node": node, "salver.graph.step": step}
        return _Traced(runner, self._tracer, f"{node}/{step}", kind, attributes)

    def close(self) -> None:
        """Send the spans that are still queued."""
        self._provider.shutdown()


class _Traced:
    def __init__(self, runner: Runner, tracer: Tracer, name: str, kind: SpanKind, attributes: dict[str, str]) -> None:
        self._runner, self._tracer = runner, tracer
        self._name, self._kind, self._attributes = name, kind, attributes

    async def run(self, call: Call, body: bytes, last: bool) -> Result:
        parent = call.trace
        if parent is None:
            received = {name.decode(): value.decode("latin-1") for name, value in call.headers if name in TRACE_CONTEXT}
            parent = _PROPAGATOR.extract(received)
        span = self._tracer.start_span(self._name, parent, self._kind, self._attributes)
        try:
            result = await self._runner.run(_within(call, set_span_in_context(span, parent)), body, last)
            span.set_attribute("http.response.status_code", result.status)
            if result.status >= (500 if self._kind is SpanKind.SERVER else 400):
                span.set_status(StatusCode.ERROR)
            return result
        except BaseException as error:
            span.set_status(StatusCode.ERROR, str(error) or "cancelled")
            raise
        finally:
            span.end()


def _within(call: Call, context: Context) -> Call:
    """The same call, whose steps will name this span as their parent."""
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier, context)
    headers = without(call.headers, *TRACE_CONTEXT)
    headers += [(name.encode(), value.encode()) for name, value in carrier.items()]
    return replace(call, headers=headers, encoded_headers=encode_headers(headers), trace=context)
