"""Validates InferenceGraphs."""

from graph.api import InferenceGraph
from graph.validation import validate_graph
from serving.api.problems import errors_in, warnings_in
from serving.context import Context
from webhooks.review import Handler, Request, Response, allow, deny


def routes(context: Context) -> dict[str, Handler]:
    return {"/validate-serving-kserve-io-v1alpha1-inferencegraph": _validate}


async def _validate(request: Request) -> Response:
    graph = InferenceGraph.parse(request.object)
    if graph.metadata.deletion_timestamp:
        return allow()
    problems = validate_graph(graph, InferenceGraph.parse(request.old_object) if request.old_object else None)
    errors, warnings = errors_in(problems), warnings_in(problems)
    return deny(errors, warnings) if errors else allow(warnings)
