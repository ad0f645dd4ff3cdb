"""The part of the agent sidecar that checks keys, keeps limits and counts requests."""

import re
from typing import cast

from serving.access.keys import COMPONENTS
from serving.access.layout import (
    ACCESS,
    DEFAULT_GRACE_SECONDS,
    DRAINED_PATH,
    ENTRANCES,
    GRACE_VARIABLE,
    PREDICTOR_PORT,
    REPORT_PORT,
    Mode,
)
from serving.api.access import AUTH_SECRET
from serving.api.containers import QUEUE_PROXY_CONTAINER, container_named, runs_own_server
from serving.api.inference_service import INFERENCE_SERVICE, InferenceService
from serving.api.labels import SERVICE_LABEL
from serving.kube.objects import Manifest, annotations_of, labels_of
from serving.render.injection.access_files import access_labels, declare_ports, equip
from serving.render.injection.edits import append, items, section, set_env
from serving.render.injection.inputs import InjectionError, Inputs
from serving.render.service import entry_container

_PREDICTOR_FLAG = "--predictor_host"


def control_access(pod: Manifest, agent: Manifest, inputs: Inputs) -> None:
    spec, annotations = pod["spec"], annotations_of(pod)
    mode, secret = cast(Mode, annotations[ACCESS]), annotations.get(AUTH_SECRET)
    if mode not in ENTRANCES or (mode == "keys") != bool(secret):
        raise InjectionError(f"the pod's annotation {ACCESS} is not as Salver's manager writes it")
    entry, proxy = entry_container(spec), container_named(spec["containers"], QUEUE_PROXY_CONTAINER)
    others = [] if proxy else [port["containerPort"] for port in items(entry, "ports")[1 : len(ENTRANCES[mode])]]
    entrances = ENTRANCES[mode][: 1 + len(others)]
    check_free(spec, {*entrances, REPORT_PORT, PREDICTOR_PORT})

    equip(spec, agent, INFERENCE_SERVICE.manifest({"name": labels_of(pod)[SERVICE_LABEL]}), secret, entrances)
    declare_ports(agent, entrances)
    agent["args"] += [f"--other-port={port}" for port in others]
    # A pod that starts on demand should not wait for a slow probe. It still takes half a minute to fail.
    agent["readinessProbe"] |= {"periodSeconds": 2, "timeoutSeconds": 2, "failureThreshold": 15}
    pod["metadata"]["labels"] |= access_labels(mode, secret)
    if proxy:
        set_env(proxy, {"USER_PORT": entrances[0]})
    elif not runs_own_server(entry):
        # The kubelet signals every container at once, and the agent takes requests until the proxies have heard.
        hook = {"httpGet": {"path": DRAINED_PATH, "port": REPORT_PORT, "scheme": "HTTP"}}
        section(entry, "lifecycle").setdefault("preStop", hook)
        if (grace := spec.get("terminationGracePeriodSeconds") or 0) > DEFAULT_GRACE_SECONDS:
            set_env(agent, {GRACE_VARIABLE: grace})
    if (component := labels_of(pod).get("component")) in COMPONENTS:
        _link_to_predictor(pod, agent, component, inputs)


def check_free(spec: Manifest, needed: set[int]) -> None:
    for container in spec["containers"]:
        if taken := needed.intersection(port.get("containerPort") for port in items(container, "ports")):
            raise InjectionError(f"container {container.get('name')} has port {min(taken)}, which the agent needs")


def _link_to_predictor(pod: Manifest, agent: Manifest, component: str, inputs: Inputs) -> None:
    """Point `--predictor_host` at the agent, which adds a key, if it names the service's own predictor."""
    names = {f"{labels_of(pod)[SERVICE_LABEL]}-predictor"}
    if inputs.service:
        service = InferenceService.parse(inputs.service)
        predictors = (service.spec.predictor, *(canary.predictor for canary in service.spec.canary))
        names.update(map(service.predictor_name, predictors))
    own = rf"({'|'.join(map(re.escape, names))})(\.{re.escape(inputs.namespace)}(\.svc(\.[-a-z0-9.]+)?)?)?(:[0-9]+)?"
    arguments = pod["spec"]["containers"][0].get("args") or []
    for index, (before, word) in enumerate(zip(["", *arguments], arguments, strict=False)):
        prefix = "" if before == _PREDICTOR_FLAG else f"{_PREDICTOR_FLAG}="
        if word.startswith(prefix) and re.fullmatch(own, host := word.removeprefix(prefix)):
            arguments[index] = f"{prefix}127.0.0.1:{PREDICTOR_PORT}"
            agent["args"] += [
                f"--component={component}",
                f"--predictor-host={host}",
                f"--predictor-port={PREDICTOR_PORT}",
            ]
            append(agent, "ports", {"name": "salver-onward", "containerPort": PREDICTOR_PORT, "protocol": "TCP"})
            return
