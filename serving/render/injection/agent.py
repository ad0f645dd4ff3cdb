"""The `agent` sidecar, which checks keys, pulls models, batches requests and logs payloads in front of the server."""

import copy
from dataclasses import replace

from configmap.pods import LoggerConfig
from configmap.quantity import quantity_or_none
from serving.access.layout import ACCESS, BALANCED
from serving.api.component import MODEL_MOUNT_PATH
from serving.api.containers import (
    AGENT_CONTAINER,
    QUEUE_PROXY_CONTAINER,
    SERVER_CONTAINER,
    TRANSFORMER_CONTAINER,
    container_named,
    env_value,
    is_grpc_port,
    resources_of,
    runs_own_server,
)
from serving.api.model_loading import loads_on_demand
from serving.kube.objects import Manifest, annotations_of
from serving.render.expansion import escape_variables
from serving.render.go_json import go_json
from serving.render.injection.access import control_access
from serving.render.injection.ca_bundle import ca_bundle_for
from serving.render.injection.credentials import Credentials
from serving.render.injection.edits import append, empty_dir, items, literal, mount, set_env
from serving.render.injection.inputs import INTERNAL, InjectionError, Inputs
from serving.render.injection.logger import logger_arguments, logger_settings
from serving.render.injection.on_demand import load_on_demand, whole_list
from serving.render.injection.siblings import balance_load
from serving.render.service import AGENT_PORT, entry_container, service_ports
from serving.render.workload import DEFAULT_PORT, Workload

PULLER_ANNOTATION = f"{INTERNAL}agent"

_BATCHER_ANNOTATION = f"{INTERNAL}batcher"
_LOGGER_ANNOTATION = f"{INTERNAL}logger"


def inject_agent(pod: Manifest, inputs: Inputs) -> None:
    spec, annotations = pod["spec"], annotations_of(pod)
    wanted = {PULLER_ANNOTATION, _BATCHER_ANNOTATION, _LOGGER_ANNOTATION, ACCESS} & annotations.keys()
    if not wanted or not items(spec, "containers") or container_named(spec["containers"], AGENT_CONTAINER):
        return

    agent: Manifest = {
        "name": AGENT_CONTAINER,
        "image": inputs.config.agent.image,
        "args": [],
        "ports": [{"name": "agent-port", "containerPort": AGENT_PORT, "protocol": "TCP"}],
        "resources": inputs.config.agent.resources,
    }
    if (context := spec["containers"][0].get("securityContext")) is not None:
        agent["securityContext"] = copy.deepcopy(context)
    if PULLER_ANNOTATION in wanted:
        agent["args"] += _puller_arguments(pod)
    if _BATCHER_ANNOTATION in wanted:
        agent["args"] += _batcher_arguments(pod, inputs)
    logger = logger_settings(pod, inputs) if _LOGGER_ANNOTATION in wanted else None
    if logger:
        agent["args"] += logger_arguments(pod, inputs.namespace, logger)
    _proxy_requests(agent, spec["containers"], entry_container(spec) if ACCESS in wanted else None)
    if ACCESS in wanted:
        control_access(pod, agent, inputs)
    if {ACCESS, PULLER_ANNOTATION} <= wanted and loads_on_demand(pod):
        load_on_demand(pod, agent, inputs)
    elif ACCESS in wanted and BALANCED in annotations:
        balance_load(pod, agent, inputs)
    if wanted != {ACCESS}:
        _give_storage(pod, agent, inputs, logger)
    knatives = items(container_named(spec["containers"], QUEUE_PROXY_CONTAINER) or {}, "env")
    escape_variables(items(agent, "env")[len(knatives) :])
    append(spec, "containers", agent)


def template_ports(workload: Workload, template: Manifest) -> list[Manifest]:
    """The Service's ports for any revision's pods. If they log or batch, requests enter by the agent's first port."""
    behind_agent = not annotations_of(template).keys().isdisjoint((_BATCHER_ANNOTATION, _LOGGER_ANNOTATION))
    return service_ports(replace(workload, pod_spec=template["spec"], behind_agent=behind_agent))


def _give_storage(pod: Manifest, agent: Manifest, inputs: Inputs, logger: LoggerConfig | None) -> None:
    spec, annotations = pod["spec"], annotations_of(pod)
    if logger and annotations.get(f"{_LOGGER_ANNOTATION}-failures") == "true":
        set_env(agent, {"SALVER_LOG_FAILURES": "true"})
    if logger and logger.ca_bundle:
        volume = {"name": "agent-ca-bundle", "configMap": {"name": logger.ca_bundle, "optional": True}}
        mount(spec, agent, volume, "/etc/tls/logger", read_only=True)
    credentials = Credentials(spec, annotations, inputs)
    credentials.grant(agent)
    if logger and logger.storage:
        credentials.grant(agent, logger.storage.service_account_name)
    if PULLER_ANNOTATION in annotations:
        _share_models(pod, agent)
    if (PULLER_ANNOTATION in annotations or (logger and logger.storage)) and (
        ca_bundle := ca_bundle_for(agent, inputs)
    ):
        ca_bundle.mount_in_agent(spec, agent)


def _puller_arguments(pod: Manifest) -> list[str]:
    arguments = ["--enable-puller"]
    for flag, key in (("--config-dir", "configMountPath"), ("--model-dir", "modelDir")):
        if (value := annotations_of(pod).get(INTERNAL + key)) is not None:
            arguments += [flag, value]
    return arguments


def _batcher_arguments(pod: Manifest, inputs: Inputs) -> list[str]:
    config, arguments = inputs.config.batcher, ["--enable-batcher"]
    for name, configured, built_in in (
        ("max-batchsize", config.max_batch_size, "32"),
        ("max-latency", config.max_latency, "5000"),
    ):
        # The agent needs no flag for what it would do anyway.
        if value := annotations_of(pod).get(f"{INTERNAL}batcher-{name}", "" if configured == built_in else configured):
            arguments += [f"--{name}", value]
    return arguments


def _proxy_requests(agent: Manifest, containers: list[Manifest], entry: Manifest | None) -> None:
    """Have the agent take the pod's requests, pass them on, and be Ready when what is behind it is."""
    transformer = container_named(containers, TRANSFORMER_CONTAINER)
    port = _first_port(entry or transformer or container_named(containers, SERVER_CONTAINER))
    agent["args"] += ["--component-port", str(port)]

    path = "/"
    if proxy := container_named(containers, QUEUE_PROXY_CONTAINER):
        append(agent, "env", *copy.deepcopy(items(proxy, "env")))  # Knative has put the server's probe among them.
        if env_value(proxy, "USER_PORT") is not None:
            set_env(proxy, {"USER_PORT": str(AGENT_PORT)})
    else:
        probe = _probe_for_agent(transformer or containers[0], port)
        append(agent, "env", literal("SERVING_READINESS_PROBE", go_json(probe)))
        path = (probe.get("httpGet") or {}).get("path") or path
    headers = [{"name": "K-Network-Probe", "value": "queue"}]
    agent["readinessProbe"] = {"httpGet": {"path": path, "port": AGENT_PORT, "scheme": "HTTP", "httpHeaders": headers}}


def _probe_for_agent(container: Manifest, port: int) -> Manifest:
    """The container's readiness probe, in a form that an agent can run: HTTP or TCP, to a port by number."""
    probe = copy.deepcopy(container.get("readinessProbe") or {})
    action = probe.get("httpGet") or probe.get("tcpSocket")
    if not action:
        return {"tcpSocket": {"port": port}}
    for declared in items(container, "ports"):
        if declared.get("name") == action.get("port"):
            action["port"] = declared.get("containerPort")
    return probe


def _share_models(pod: Manifest, agent: Manifest) -> None:
    spec, annotations = pod["spec"], annotations_of(pod)
    for key in (f"{INTERNAL}modelDir", f"{INTERNAL}configVolumeName"):
        if key not in annotations:
            raise InjectionError(f"the pod asks for the model puller, but lacks the annotation {key}")
    server = container_named(spec["containers"], SERVER_CONTAINER)
    for container in filter(None, (agent, server)):
        mount(spec, container, empty_dir("model-dir"), MODEL_MOUNT_PATH)
    first = annotations[f"{INTERNAL}configVolumeName"]
    source = whole_list(first) if loads_on_demand(pod) else {"configMap": {"name": first}}
    mount(spec, agent, {"name": "model-config", **source}, "/mnt/configs")

    limit = resources_of(server or spec["containers"][0], "limits").get("memory", 0)
    if memory := quantity_or_none(limit):
        set_env(agent, {"SALVER_MODEL_SERVER_MEMORY": int(memory)})

    if server and runs_own_server(server):
        set_env(server, {"SALVER_MANAGED_MODELS": "true"})

    # Models are loaded over REST into the server, which is not always where requests go.
    if (ports := items(server or {}, "ports")) and is_grpc_port(ports[0]):
        set_env(agent, {"SALVER_MODEL_SERVER_PORT": str(DEFAULT_PORT)})
    elif container_named(spec["containers"], TRANSFORMER_CONTAINER):
        set_env(agent, {"SALVER_MODEL_SERVER_PORT": str(_first_port(server))})


def _first_port(container: Manifest | None) -> int:
    ports = items(container or {}, "ports")
    return int(ports[0].get("containerPort") or DEFAULT_PORT) if ports else DEFAULT_PORT
