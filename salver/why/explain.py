"""The chain of links for each kind of resource."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graph.api import INFERENCE_GRAPH, InferenceGraph
from graph.grants import KEY_NOT_GRANTED
from graph.openai.servers import NOT_A_LANGUAGE_MODEL
from graph.steps import STEPS_READY
from graph.targets import is_stale
from salver.why.access import counts_link, keys_link
from salver.why.advice import DOWNLOAD, LOAD, advise
from salver.why.chain import Chain, Evidence, Link, State, broken, not_reached, ok, waiting, worst
from salver.why.facts import Facts
from salver.why.on_demand import model_links, service_links
from salver.why.workload import controller_link, reported, route_link, workload_links
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.model_loading import MIN_COPIES, MODEL_LOADING, ON_DEMAND, loads_on_demand
from serving.trained_model.api import TRAINED_MODEL, parent_name

_RUNTIME_FIXES = {
    "NoSupportingRuntime": "Correct modelFormat and protocolVersion, or add a ServingRuntime that supports them.",
    "RuntimeNotRecognized": "Correct model.runtime, or remove it to have a runtime chosen.",
    "RuntimeDisabled": "Enable the runtime, or name another in model.runtime.",
}
_CRASH_FIX = (
    "Correct the model's file and give it a new storageUri. If memory was the cause, raise its parent's memory limit."
)
# A service stays Ready through these, and yet does not serve what was asked for.
_ROLLOUT_FAILURES = {
    "RolledOut": "The new revision was not rolled out as asked.",
    "TrafficSplit": "Its canaries get no traffic.",
}


def explain(facts: Facts) -> Chain:
    kind = facts.resource["kind"]
    links_of = {INFERENCE_SERVICE.name: _service, INFERENCE_GRAPH.name: _graph, TRAINED_MODEL.name: _model}
    links = tuple(_skip_after_first_broken(links_of.get(kind, _other_parent)(facts)))
    chain = Chain(kind, facts.namespace, facts.name, facts.is_ready, links, tuple(facts.unseen))
    if chain.ready or chain.culprit:
        return chain
    # Whatever the links above do not know or may not see, the manager has had its say on.
    return replace(chain, links=(*chain.links, reported("status", "The manager reports it not Ready.", facts, "Ready")))


def _skip_after_first_broken(links: Iterable[Link]) -> Iterator[Link]:
    """Trouble beyond the first broken link is most likely its consequence."""
    is_broken = False
    for link in links:
        yield not_reached(link.name) if is_broken and link.state in (State.BROKEN, State.WAITING) else link
        is_broken |= link.state is State.BROKEN


def _service(facts: Facts) -> Iterator[Link]:
    components = [name for name in ("predictor", "transformer", "explainer") if facts.spec.get(name)]
    yield controller_link(facts)
    yield _runtime(facts)
    yield from keys_link(facts)
    yield from workload_links(facts, {name: f"{name.capitalize()}Ready" for name in components})
    yield route_link(facts, "IngressReady")
    for type_, summary in _ROLLOUT_FAILURES.items():
        if facts.is_ready and facts.condition(type_).status == "False":
            yield reported("rollout", summary, facts, type_)
            break
    yield from service_links(facts)
    yield from counts_link(facts)


def _runtime(facts: Facts) -> Link:
    model = facts.status.get("modelStatus")
    failure = model.get("lastFailureInfo", {}) if model else {}
    reason = failure.get("reason")
    if reason and reason in _RUNTIME_FIXES and not facts.is_ready:
        evidence = [Evidence(f"Model status ({reason})", failure.get("message", ""))]
        return broken("runtime", "No runtime can serve the model.", evidence, _RUNTIME_FIXES[reason])
    if name := facts.status.get("servingRuntimeName"):
        return ok("runtime", f"ServingRuntime {name}.")
    if name := facts.status.get("clusterServingRuntimeName"):
        return ok("runtime", f"ClusterServingRuntime {name}.")
    predictor = facts.spec.get("predictor") or {}
    if predictor.get("containers") and not predictor.get("model"):
        return ok("runtime", "Its own container needs none.")
    return not_reached("runtime")


def _graph(facts: Facts) -> Iterator[Link]:
    yield controller_link(facts)
    yield _steps(facts)
    yield from keys_link(facts)
    yield from (link for link in workload_links(facts, {None: "RouterReady"}) if link.name != "download")
    yield route_link(facts, "IngressReady")
    yield from counts_link(facts)


def _other_parent(facts: Facts) -> Iterator[Link]:
    yield controller_link(facts)
    yield from workload_links(facts, {None: "Ready"})


def _model(facts: Facts) -> Iterator[Link]:
    yield controller_link(facts)
    yield _dependency("parent", parent_name(facts.resource), facts, INFERENCE_SERVICE.name)
    yield _requirement(
        "multi-model", facts, "IsMMSPredictor", "Its parent takes models.", "Its parent takes no models."
    )
    yield _requirement(
        "memory", facts, "MemoryResourceAvailable", "It fits.", "It does not fit in its parent's memory."
    )
    parent = facts.related.get(parent_name(facts.resource))
    yield from _loading(facts, parent)
    yield from model_links(facts, parent)
    yield ok("route", facts.status.get("url") or "") if facts.is_ready else not_reached("route")


def _loading(facts: Facts, parent: Facts | None) -> tuple[Link, Link]:
    loaded = facts.condition("Loaded")
    evidence = list(facts.condition_evidence("Loaded"))
    downloaded = ok("download", "Done.")
    if loaded.is_true:
        return downloaded, ok("load", "It loads on demand." if loaded.reason == "NotKept" else loaded.message)
    match loaded.reason:
        case "DownloadFailed":
            fix = advise(DOWNLOAD, loaded.message)
            return broken("download", "The model cannot be downloaded.", evidence, fix), not_reached("load")
        case "LoadFailed":
            return downloaded, broken("load", "The server cannot load it.", evidence, advise(LOAD, loaded.message))
        case "NoRoom":
            summary = "It is held back, since the server's memory would pass its limit."
            return not_reached("download"), broken("load", summary, evidence, _room_fix(parent))
        case "CrashedServer":
            return downloaded, broken("load", "Loading it ended the server, so it is set aside.", evidence, _CRASH_FIX)
        case "Checking":
            return waiting("download", "A pod is to fetch and load it once, as a check.", evidence), not_reached("load")
        case "NotChecked":
            return waiting("download", "No pod is running, so it has not been checked.", evidence), not_reached("load")
        case "Loading":
            return waiting("download", "The agent is fetching and loading it.", evidence), not_reached("load")
    if loaded.status == "Unknown" and facts.is_ready:
        summary = loaded.message or "This manager does not report loading."
        return Link("download", State.UNSEEN, summary), Link("load", State.UNSEEN, summary)
    return not_reached("download"), not_reached("load")


def _room_fix(parent: Facts | None) -> str:
    if parent and loads_on_demand(parent.resource):
        return f"Raise its parent's memory limit, or delete a model that {MIN_COPIES} keeps loaded."
    return f"Raise its parent's memory limit, delete a model, or give the parent {MODEL_LOADING}: {ON_DEMAND}."


def _requirement(name: str, facts: Facts, type_: str, met: str, unmet: str) -> Link:
    if facts.condition(type_).status == "Unknown":
        return not_reached(name)
    return ok(name, met) if facts.condition(type_).is_true else reported(name, unmet, facts, type_)


def _dependency(link: str, name: str, facts: Facts, kinds: str) -> Link:
    """The link to a service or model that the resource cannot do without."""
    if name not in facts.related:
        return Link(link, State.UNSEEN, f"{kinds} {name} may not be read.")
    if (needed := facts.related[name]) is None:
        fix = f"Create it in namespace {facts.namespace}, or correct the name."
        return broken(link, f"{kinds} {name} does not exist.", fix=fix)
    title = f"{needed.resource['kind']} {name}"
    if TRAINED_MODEL.describes(needed.resource) and is_stale(needed.resource):
        return waiting(link, f"The manager has not reported on the latest edit of {title}.")
    if needed.is_ready:
        return ok(link, f"{title} is Ready.")
    behind = explain(needed)
    state = behind.culprit.state if behind.culprit else State.WAITING
    return Link(link, state, f"{title} is not Ready.", behind=behind)


def _steps(facts: Facts) -> Link:
    if facts.condition(STEPS_READY).reason == KEY_NOT_GRANTED:
        fix = f"Run `salver keys create SERVICE --graph {facts.name} -n {facts.namespace}` for each service named."
        return broken(
            "steps", "It has no key for a service that needs one.", facts.condition_evidence(STEPS_READY), fix
        )
    if facts.condition(STEPS_READY).reason == NOT_A_LANGUAGE_MODEL:
        return reported("steps", "One of its models cannot take OpenAI requests.", facts, STEPS_READY)
    names = InferenceGraph.parse(facts.resource).spec.service_names
    links = [_dependency("steps", name, facts, "InferenceService or TrainedModel") for name in names]
    if links and all(link.state is State.OK for link in links):
        return ok("steps", f"Ready: {', '.join(names)}.")
    return worst(links) or ok("steps", "It names no service.")
