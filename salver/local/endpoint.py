"""How to call a service, model or graph on the local cluster."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from graph.api import INFERENCE_GRAPH
from salver.local.home import Home, loopback_url
from salver.local.ports import LOOPBACK
from salver.local.resources import host_of
from salver.sent_key import KEY_VARIABLE
from serving.api.access import access_mode
from serving.api.endpoints import declared_protocol, model_name, predict_path
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.language_models import OPENAI, PROTOCOL
from serving.api.status import ServingObject
from serving.integrations.virtual_services import VIRTUAL_SERVICE
from serving.kube.client import Client
from serving.kube.objects import Manifest, annotations_of, key_of
from serving.trained_model.api import TRAINED_MODEL

KEY_HEADER = f"Authorization: Bearer ${KEY_VARIABLE}"

_LONGEST_PASTED = 2000
_OPENAI_FORMATS = ("huggingface", "gguf", "vLLM")


class Endpoint(NamedTuple):
    url: str
    """To which a request's path is added."""
    host: str | None = None
    """The Host header, if the URL's own will not do."""
    needs_key: bool = False

    @property
    def headers(self) -> dict[str, str]:
        return {"Host": self.host} if self.host else {}


def gateway_port_of(client: Client) -> int | None:
    """None unless the client is connected to the local cluster."""
    home = Home.current()
    if home.is_running() and client.server == f"https://{LOOPBACK}:{home.settings().api_port}":
        return home.settings().gateway_port
    return None


async def find_host(client: Client, resource: ServingObject) -> ServingObject | None:
    """The resource that `host_of` names, or None if a TrainedModel's parent does not exist."""
    return await client.get(INFERENCE_SERVICE, host_of(resource)) if TRAINED_MODEL.describes(resource) else resource


def reference_to(resource: ServingObject) -> str:
    """As a command takes it, whatever else has the same name."""
    namespace, name = key_of(resource)
    return f"{resource['kind'].lower()}/{name} -n {namespace}"


async def locate(client: Client, resource: ServingObject, home: Home) -> Endpoint | None:
    """None if the resource has no route yet, or the cluster in `home` is not running."""
    if not (run := home.run_state() if home.is_running() else None):
        return None
    key = host_of(resource)
    if (routed := await find_host(client, resource)) is None:
        return None
    url, needs_key = urlsplit((routed.get("status") or {}).get("url", "")), access_mode(routed) == "keys"
    if ".svc." in url.netloc:
        return Endpoint(loopback_url(run.mesh_port), url.netloc, needs_key)
    # With another kind of route, or none, the status has a URL at which the local gateway does not answer.
    routes = [await client.get(VIRTUAL_SERVICE, key._replace(name=name)) for name in (key.name, f"{key.name}.path")]
    if not (url.hostname and any(routes)):
        return None
    port, path = home.settings().gateway_port, url.path.removesuffix("/")
    if url.hostname == "localhost":
        return Endpoint(f"http://localhost:{port}{path}", None, needs_key)
    return Endpoint(loopback_url(port) + path, url.hostname, needs_key)


def request_path(resource: ServingObject, body: bytes) -> str:
    """By the protocol that the body is written in, or failing that, the one that the resource declares."""
    if INFERENCE_GRAPH.describes(resource) and not _is_declared_openai(resource):
        return "/"
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    speaks_openai = _is_declared_openai(resource) or _format(resource) in _OPENAI_FORMATS
    match request:
        case {"messages": _}:
            return f"{_openai_base(resource)}/chat/completions"
        case {"input": _} if speaks_openai:
            return f"{_openai_base(resource)}/embeddings"
        case {"prompt": _} if speaks_openai:
            return f"{_openai_base(resource)}/completions"
        case _ if _speaks_only_openai(resource):
            # Its server has no prediction routes, and here it says what is wrong with the body.
            return f"{_openai_base(resource)}/chat/completions"
        case {"inputs": [{"datatype": _}, *_]}:
            v2 = True
        case {"instances": _}:
            v2 = False
        case _:
            v2 = declares_v2(resource)
    return predict_path("v2" if v2 else "v1", name_in_requests(resource))


def curl_line(resource: ServingObject, endpoint: Endpoint, sample: str | None, folder: Path) -> str:
    """A prediction, or without a sample, a request for the resource's health. A long sample is saved in `folder`."""
    words = ["-H", f"Host: {endpoint.host}"] if endpoint.host else []
    if sample:
        url = endpoint.url + request_path(resource, sample.encode())
        if len(sample) > _LONGEST_PASTED:
            file = folder / f"request-{resource['metadata']['uid'][:8]}.json"
            file.write_bytes(sample.encode())
            sample = f"@{file}"
        words += [url, "-H", "Content-Type: application/json", "-d", sample]
    elif _speaks_only_openai(resource):
        words += [f"{endpoint.url}{_openai_base(resource)}/models"]
    elif INFERENCE_GRAPH.describes(resource):
        words += ["-i", f"{endpoint.url}/readyz"]
    elif "modelFormat" in (server := _server(resource)) and not server.keys() & {"storageUri", "storage"}:
        # It may hold TrainedModels, and then no model has the service's name.
        words += ["-i", f"{endpoint.url}/v2/health/live"]
    else:
        name = name_in_requests(resource)
        words += [endpoint.url + (f"/v2/models/{name}/ready" if declares_v2(resource) else f"/v1/models/{name}")]
    # In double quotes, for the shell to put the key in.
    return "curl " + (f'-H "{KEY_HEADER}" ' if endpoint.needs_key else "") + shlex.join(words)


def declares_v2(resource: ServingObject) -> bool:
    if INFERENCE_SERVICE.describes(resource):
        return declared_protocol(InferenceService.parse(resource).spec.predictor) == "v2"
    return bool(urlsplit(resource.get("status", {}).get("url", "")).path.endswith("/infer"))


def _server(resource: ServingObject) -> Manifest:
    predictor = resource.get("spec", {}).get("predictor", {})
    server: Manifest = predictor.get("model") or next(iter(predictor.get("containers", ())), {})
    return server


def _format(resource: ServingObject) -> str:
    return str(_server(resource).get("modelFormat", {}).get("name", ""))


def _is_declared_openai(resource: ServingObject) -> bool:
    return annotations_of(resource).get(PROTOCOL) == OPENAI


def _speaks_only_openai(resource: ServingObject) -> bool:
    return _is_declared_openai(resource) or _format(resource) == "gguf"


def _openai_base(resource: ServingObject) -> str:
    return "/openai/v1" if _format(resource) == "huggingface" else "/v1"


def name_in_requests(resource: ServingObject) -> str:
    is_service = INFERENCE_SERVICE.describes(resource)
    return model_name(InferenceService.parse(resource)) if is_service else key_of(resource).name
