"""What `salver up` says in the end: where each resource answers, or why one does not."""

import shlex
from collections.abc import Iterator, Sequence

from salver.local.endpoint import curl_line, locate
from salver.local.home import Home
from salver.local.local_paths import fingerprint, model_versions
from salver.local.resources import title_of
from salver.local.sample_request import sample_request
from salver.local.waiting import NotReady
from salver.rollouts import rollout_state
from serving.api.inference_service import INFERENCE_SERVICE, is_stopped
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.objects import annotations_of, key_of
from serving.wording import printable, some_of

_MOST_SHOWN = 12


async def describe_ready(client: Client, home: Home, resources: Sequence[ServingObject]) -> str:
    paragraphs = [await _describe(client, home, resource) for resource in resources[:_MOST_SHOWN]]
    if (rest := len(resources) - _MOST_SHOWN) > 0:
        paragraphs.append(f"{rest} more are Ready; `salver status` lists them.\n")
    return "\n".join([*(paragraphs or ["The local cluster is running.\n"]), _export_line(home)])


async def describe_failure(client: Client, home: Home, error: NotReady) -> str:
    from salver.why.explain import explain
    from salver.why.fetch import gather_facts
    from salver.why.text import format_chain

    chain = explain(await gather_facts(client, error.resource))
    _, _, links = format_chain(chain, terminal=False).partition("\n")
    namespace, name = key_of(error.resource)
    target = name + (f" -n {namespace}" if namespace != "default" else "")
    closing = f"The cluster is still running: `salver logs {target}` shows more, and `salver down` stops it."
    headline = error.message
    if "See: kubectl logs" in headline and chain.root_cause:  # The status points to the log, which the chain has read.
        headline = NotReady(error.resource, chain.root_cause.summary).message
    return f"{headline}\n{links}\n\n{closing}\n{_export_line(home)}"


async def _describe(client: Client, home: Home, resource: ServingObject) -> str:
    if is_stopped(annotations_of(resource)):
        return f"{title_of(resource)} is stopped.\n"
    if (endpoint := await locate(client, resource, home)) is None:
        return f"{title_of(resource)} is Ready. It has no route through the gateway.\n"
    host = f" (Host: {endpoint.host})" if endpoint.host else ""
    curl = curl_line(resource, endpoint, await sample_request(client, resource, endpoint), home.run)
    notes = "".join(f"{note}\n" for note in _what_else_answers(resource))
    return f"{title_of(resource)} is Ready at {endpoint.url}{host}\n{notes}\n  {curl}\n"


def _what_else_answers(resource: ServingObject) -> Iterator[str]:
    """Why an answer may come from another model than the one that was saved last."""
    if INFERENCE_SERVICE.describes(resource) and (rollout := rollout_state(resource)).phase != "Complete":
        yield printable(rollout.message)
    for version, paths in model_versions(resource).items():
        if fingerprint(paths) != version:
            names = some_of([printable(path.name) for path in paths])
            yield f"{names} changed after it was applied. To serve that, give `salver up` the model or its YAML."


def _export_line(home: Home) -> str:
    return f"export KUBECONFIG={shlex.quote(str(home.kubeconfig))}"
