"""Admission's verdict on a graph."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from urllib.parse import urlsplit

from graph.api import ROOT, InferenceGraph, InferenceGraphSpec, Node, Step
from graph.conditions.lint import condition_warnings, data_warnings
from graph.conditions.parse import PathError
from graph.openai.validation import openai_problems
from graph.options import STEP_MODEL, STEP_RETRIES, STEP_TIMEOUT, RouterOptions
from graph.paths import node_path, steps_of
from graph.router.limits import MAX_DEPTH
from graph.topology import extent, find_cycle, reachable
from serving.api.access import AccessSettings, scales_on_requests
from serving.api.capacity import CapacitySettings
from serving.api.inference_service import MODE_ANNOTATION
from serving.api.language_models import OPENAI, PROTOCOL
from serving.api.own_annotations import SAMPLE_REQUEST, annotation_problems
from serving.api.predictor import NAME_PATTERN
from serving.api.problems import Problem, annotation_path, errors_in, nearest
from serving.api.validation.access import check_load_scaling
from serving.api.validation.amounts import check_resources
from serving.api.validation.ranges import check_range
from serving.scale_to_zero.annotations import SleepSettings

MAX_NODES = 500
MAX_CALLS = 1000
"""For one request. Nodes that share nodes multiply, so a short graph can ask for billions."""

GRAPH_PARSERS = {
    **RouterOptions.parsers(),
    **AccessSettings.parsers(),
    **SleepSettings.parsers(),
    **CapacitySettings.parsers(),
    SAMPLE_REQUEST: str,
}
"""Every annotation that a user may set on a graph."""
_MAX_NAME = 63
_MAX_PATHS = 128 << 10
_MAX_SUGGESTIONS = 10


def validate_graph(graph: InferenceGraph, stored: InferenceGraph | None = None) -> list[Problem]:
    """On an update, what the stored graph already had wrong is only a warning, even if its step has moved."""
    if stored is None:
        return list(_problems(graph))
    known = set(map(_without_step_index, _problems(stored)))
    problems = [each.as_warning() if _without_step_index(each) in known else each for each in _problems(graph)]
    return [*problems, *_mode_change(graph, stored)]


def missing_services(graph: InferenceGraph, known: Collection[str]) -> list[Problem]:
    """Warnings for the steps that name a service or model which is not among the `known`."""
    return [
        Problem(
            f"{path}.serviceName",
            f"there is no InferenceService or TrainedModel {step.service_name}",
            _suggest(step.service_name, known) or "the graph will wait for it",
            warning=True,
        )
        for name, node in graph.spec.nodes.items()
        for path, step in steps_of(name, node)
        if step.service_name and step.service_name not in known
    ]


def _problems(graph: InferenceGraph) -> Iterator[Problem]:
    if not re.fullmatch(NAME_PATTERN, graph.name) or len(graph.name) > _MAX_NAME:
        fix = f"use up to {_MAX_NAME} lower-case letters, digits and dashes, starting with a letter"
        yield Problem("metadata.name", f"{graph.name!r} cannot name a Service", fix)
    yield from _option_problems(graph)
    mode = graph.recorded_mode or graph.requested_mode
    yield from check_load_scaling(graph.annotations, "metadata", mode, graph.spec, "spec")
    yield from _number_problems(graph)
    nodes = graph.spec.nodes
    if ROOT not in nodes:
        yield Problem("spec.nodes", f"there is no node named {ROOT}", "give that name to the node that requests enter")
    if len(nodes) > MAX_NODES:
        yield Problem("spec.nodes", f"there are more than {MAX_NODES} nodes", "split the graph into several")
        return
    if sum(len(step.condition) + len(step.data) for step in graph.spec.steps()) > _MAX_PATHS:
        cause = f"the conditions and data paths come to over {_MAX_PATHS >> 10} KiB, too much for the router's argument"
        yield Problem("spec.nodes", cause, "split the graph into several")
        return
    yield from _unknown_nodes(graph.spec)
    yield from _shape_problems(graph.spec)
    for name in sorted(nodes):
        yield from _node_problems(name, nodes[name], goes_by_name=graph.is_openai and name == ROOT)
    if graph.is_openai:
        yield from openai_problems(graph.spec)


def _number_problems(graph: InferenceGraph) -> Iterator[Problem]:
    spec = graph.spec
    counts = {"timeout": spec.timeout, "minReplicas": spec.min_replicas, "maxReplicas": spec.max_replicas}
    yield from check_range("spec", counts, 0)
    if 0 < spec.max_replicas < (spec.min_replicas or 0):
        cause = f"{spec.max_replicas} is below minReplicas, which is {spec.min_replicas}"
        yield Problem("spec.maxReplicas", cause, "raise it, or lower minReplicas", warning=True)
    if not scales_on_requests(graph.annotations, spec.scale_metric):
        yield from check_range("spec", {"scaleTarget": spec.scale_target}, 1)
    if spec.router_timeouts:
        yield from check_range("spec.routerTimeouts", spec.router_timeouts.to_json(), 0)
    yield from check_resources({"resources": spec.resources}, "spec")


def _unknown_nodes(spec: InferenceGraphSpec) -> Iterator[Problem]:
    """Only a warning in a Switch, whose other branches work. KServe's documentation has such a graph."""
    unknown = [
        (path, step.node_name, node.router_type == "Switch")
        for name, node in spec.nodes.items()
        for path, step in steps_of(name, node)
        if step.node_name and step.node_name not in spec.nodes
    ]
    for count, (path, name, is_branch) in enumerate(unknown):
        fix = (_suggest(name, spec.nodes) if count < _MAX_SUGGESTIONS else "") or "add it to spec.nodes"
        cause = f"there is no node named {name}{', so requests that take this branch fail' if is_branch else ''}"
        yield Problem(f"{path}.nodeName", cause, fix, warning=is_branch)


def _shape_problems(spec: InferenceGraphSpec) -> Iterator[Problem]:
    if cycle := find_cycle(spec.nodes):
        cause = f"a request would go round for ever: {' -> '.join(cycle)}"
        yield Problem(node_path(cycle[0]), cause, "remove one of these steps")
    if ROOT not in spec.nodes:
        return
    for name in sorted(spec.nodes.keys() - reachable(spec.nodes)):
        yield Problem(node_path(name), f"no step leads here from {ROOT}", "use it or remove it", warning=True)
    if not cycle:
        depth, calls = extent(spec.nodes)
        if depth > MAX_DEPTH:
            yield Problem("spec.nodes", f"nodes are nested more than {MAX_DEPTH} deep", "flatten the graph")
        if calls > MAX_CALLS:
            yield Problem("spec.nodes", f"one request could make more than {MAX_CALLS} calls", "use fewer steps")


def _node_problems(name: str, node: Node, *, goes_by_name: bool) -> Iterator[Problem]:
    path = f"{node_path(name)}.steps"
    if not node.steps:
        yield Problem(path, "the node has no steps", "add one")
        return
    for key, count in Counter(step.name for step in node.steps if step.name).items():
        if count > 1:
            yield Problem(path, f"more than one step is named {key}", "give each its own name")
    if node.router_type == "Splitter":
        weights = [step.weight for step in node.steps if step.weight is not None]
        if len(weights) == len(node.steps) and sum(weights) != 100:
            yield Problem(path, f"the weights add up to {sum(weights)}", "make them add up to 100")
    unnamed = {str(index) for index, step in enumerate(node.steps) if not step.name}
    for index, (step_path, step) in enumerate(steps_of(name, node)):
        if node.router_type == "Ensemble" and step.name in unnamed:
            cause = f"the answer of the unnamed step at index {step.name} has the same key"
            yield Problem(f"{step_path}.name", cause, "name that step, or rename this one")
        yield from _target_problems(step_path, step)
        if node.router_type == "Switch" and not (step.condition or goes_by_name):
            cause = "a Switch never takes a step without a condition"
            yield Problem(f"{step_path}.condition", cause, "for a default branch write '@this'", warning=True)
        yield from _field_problems(step_path, step, node, index)


def _target_problems(path: str, step: Step) -> Iterator[Problem]:
    targets = {"serviceName": step.service_name, "serviceUrl": step.service_url, "nodeName": step.node_name}
    if len(given := [field for field, value in targets.items() if value]) != 1:
        cause = f"the step has {' and '.join(given) or 'no target'}"
        yield Problem(path, cause, "give exactly one of serviceName, serviceUrl and nodeName")
    if not step.service_url:
        return
    # The URL is not quoted back, since it may hold a password.
    try:
        url = urlsplit(step.service_url)
    except ValueError:
        url = urlsplit("")
    if url.scheme not in ("http", "https") or not url.hostname:
        yield Problem(f"{path}.serviceUrl", "this is not an HTTP URL", "write it like http://host/v1/models/m:predict")
    elif url.username is not None:
        cause = "its credentials can be read by anyone who can see the router's pod"
        yield Problem(f"{path}.serviceUrl", cause, "have callers send a header, and propagate it", warning=True)


def _field_problems(path: str, step: Step, node: Node, index: int) -> Iterator[Problem]:
    type_ = node.router_type
    if type_ == "Splitter" and (step.weight is None or step.weight < 0):
        cause = "a Splitter's step needs a weight" if step.weight is None else f"{step.weight} is negative"
        yield Problem(f"{path}.weight", cause, "give a percentage from 0 to 100")
    if type_ in ("Sequence", "Switch") and step.condition:
        yield from _path_problems(f"{path}.condition", step.condition, condition_warnings)
    if type_ == "Sequence":
        yield from _path_problems(f"{path}.data", step.data, data_warnings)
        if step.condition and index == 0:
            cause = "a Sequence tests the previous step's answer, and its first step has none"
            yield Problem(f"{path}.condition", cause, "to test the request, use a Switch", warning=True)
    ignored = {
        "weight": step.weight is not None and type_ != "Splitter",
        "condition": step.condition and type_ in ("Splitter", "Ensemble"),
        "data": step.data not in ("", "$request") and type_ != "Sequence",
        "mapPredictionsToInstances": step.map_predictions_to_instances and type_ != "Sequence",
    }
    for field in (field for field, is_ignored in ignored.items() if is_ignored):
        yield Problem(f"{path}.{field}", f"a node of type {type_} ignores this field", "remove it", warning=True)


def _path_problems(path: str, text: str, lint: Callable[[str], list[str]]) -> Iterator[Problem]:
    shown = repr(text if len(text) <= 80 else f"{text[:77]}...")
    try:
        yield from (Problem(path, f"{shown} {warning}", warning=True) for warning in lint(text))
    except PathError as error:
        yield Problem(path, f"{shown} does not parse: {error}")


def _option_problems(graph: InferenceGraph) -> Iterator[Problem]:
    problems = list(annotation_problems(graph.annotations, GRAPH_PARSERS))
    yield from problems
    if errors_in(problems):
        return
    options = RouterOptions.of(graph.annotations)
    names = {name for step in graph.spec.steps() if not step.node_name for name in (step.name, step.service_name)}
    if STEP_MODEL in graph.annotations and not graph.is_openai:
        cause, fix = "only an OpenAI graph names models", f"remove it, or add {PROTOCOL}: {OPENAI}"
        yield Problem(annotation_path(STEP_MODEL), cause, fix, warning=True)
    per_step: dict[str, Collection[str]] = {
        STEP_TIMEOUT: options.timeouts.named,
        STEP_RETRIES: options.retries.named,
        STEP_MODEL: options.models.named,
    }
    for key, named in per_step.items():
        for name in sorted(set(named) - names)[:_MAX_SUGGESTIONS]:
            cause = f"no step that calls a service has the name or serviceName {name}"
            yield Problem(annotation_path(key), cause, _suggest(name, names), warning=True)


def _mode_change(graph: InferenceGraph, stored: InferenceGraph) -> Iterator[Problem]:
    recorded, requested = stored.recorded_mode, graph.requested_mode
    if recorded and requested not in (None, recorded, stored.requested_mode):
        cause = f"the graph is deployed in {recorded} mode, which cannot change"
        yield Problem(annotation_path(MODE_ANNOTATION), cause, "delete the graph and create it again")


def _suggest(word: str, known: Collection[str]) -> str:
    return f"did you mean {match}?" if (match := nearest(word, known)) else ""


def _without_step_index(problem: Problem) -> tuple[str, str]:
    return re.sub(r"\.steps\[\d+\]", ".steps", problem.path), problem.cause
