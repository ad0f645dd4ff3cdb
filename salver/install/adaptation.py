"""Fitting the bundle to what a cluster already has, so that neither a takeover nor an upgrade restarts a model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

from salver.errors import UserError
from salver.install.bundle import CONFINED, MANAGER, PART_OF, RUNTIME_KINDS, Options, describe
from salver.install.discovery import is_salver, main_container
from serving.kube.objects import Manifest, annotations_of, labels_of
from serving.kube.shapes import Deployment

_CERTIFICATES = "/tmp/k8s-webhook-server/serving-certs"
_CERTIFICATE_SECRET = "kserve-webhook-server-cert"
_INJECTED_CA = "cert-manager.io/inject-ca-from"
_PLACEMENT = ("affinity", "imagePullSecrets", "nodeSelector", "priorityClassName", "tolerations")
# The pod's ports and probes assume the defaults of these.
_PORT_FLAGS = frozenset({"webhook-port", "health-probe-addr"})
_KEYS_WITH_IMAGES = ("agent", "router", "storageInitializer")


@dataclass(frozen=True)
class Existing:
    objects: Mapping[str, Manifest]
    """The live counterparts of the bundle's objects, by `describe`."""
    selects_runtimes: bool = False
    """There are InferenceServices, or runtimes from elsewhere: one more runtime could change what a model runs on."""

    def counterpart(self, obj: Manifest) -> Manifest | None:
        return self.objects.get(describe(obj))

    @property
    def injected_from(self) -> str | None:
        """The Certificate whose authority cert-manager gives to the webhooks."""
        sources = (annotations_of(obj).get(_INJECTED_CA) for obj in self.objects.values() if "webhooks" in obj)
        return next(filter(None, sources), None)

    @property
    def ca_bundle(self) -> str | None:
        hooks = (hook for obj in self.objects.values() for hook in obj.get("webhooks", ()))
        return next(filter(None, (hook["clientConfig"].get("caBundle") for hook in hooks)), None)


def adapt(objects: list[Manifest], existing: Existing, options: Options) -> list[Manifest]:
    """The objects to apply. Those that the cluster should keep as they are are left out."""
    adapted = []
    for obj in objects:
        live, kind = existing.counterpart(obj), obj["kind"]
        if kind in RUNTIME_KINDS:
            wanted = options.update_runtimes or not (live or existing.selects_runtimes)
        elif kind == "CustomResourceDefinition":
            # Applying a large CRD costs the API server seconds, even when nothing changes.
            wanted = not live or (is_ours(live) and live["spec"]["versions"] != obj["spec"]["versions"])
        else:
            wanted = not (live and kind in ("Namespace", "ConfigMap", "Secret", "Gateway"))
        if not wanted:
            continue
        if kind == "Deployment":
            _inherit_deployment(obj, live, existing)
        elif live and kind == "Service":
            obj["spec"]["selector"] = live["spec"].get("selector") or obj["spec"]["selector"]
        elif "webhooks" in obj:
            _inherit_webhooks(obj, live or {}, existing, options)
        adapted.append(obj)
    return adapted


def is_ours(obj: Manifest) -> bool:
    return PART_OF.items() <= labels_of(obj).items()


def config_edits(shipped: Manifest, live: Manifest, options: Options) -> dict[str, str]:
    """The keys of an existing ConfigMap that the user has asked to change, and no others."""
    wanted: dict[str, Manifest] = {}
    if options.update_runtimes:
        wanted = {key: {"image": json.loads(shipped["data"][key])["image"]} for key in _KEYS_WITH_IMAGES}
    if options.restricted:
        wanted["salver"] = {"podSecurity": "restricted"}
    data, edits = live.get("data") or {}, {}
    for key, fields in wanted.items():
        try:
            current = json.loads(data.get(key) or ("{}" if key == "salver" else shipped["data"][key]))
            # Field names match in any case, so `Image` must not stay beside `image`.
            others = {name: value for name, value in current.items() if name.lower() not in map(str.lower, fields)}
        except (ValueError, AttributeError) as error:
            raise UserError(f"{describe(live)}: key {key} is not a JSON object; correct it first") from error
        if others | fields != current or key not in data:
            edits[key] = json.dumps(others | fields, indent=2)
    return edits


def _inherit_deployment(deployment: Manifest, live: Manifest | None, existing: Existing) -> None:
    is_manager = deployment["metadata"]["name"] == MANAGER
    if live:
        deployment["spec"]["selector"] = live["spec"]["selector"]  # It is immutable, and Kubeflow's has more labels.
        _inherit_pod(deployment["spec"]["template"], live["spec"]["template"])
        _inherit_container(main_container(deployment), main_container(live))
        if not is_manager or is_salver(cast(Deployment, live)):
            deployment["spec"]["replicas"] = live["spec"]["replicas"] or deployment["spec"]["replicas"]
            main_container(deployment)["resources"] = main_container(live).get("resources", {})
    if is_manager and (volume := _certificate_volume(live, existing)):
        pod = deployment["spec"]["template"]["spec"]
        pod["volumes"].append(volume)
        pod["containers"][0]["volumeMounts"].append(
            {"name": volume["name"], "mountPath": _CERTIFICATES, "readOnly": True}
        )


def _inherit_pod(template: Manifest, live: Manifest) -> None:
    """Services, network policies and nodes were set up for the old pods, and must fit the new ones."""
    template["metadata"]["labels"] |= labels_of(live)
    if annotations := annotations_of(live):
        template["metadata"]["annotations"] = dict(annotations)
    template["spec"] |= {name: live["spec"][name] for name in _PLACEMENT if live["spec"].get(name)}
    if live["spec"].get("hostNetwork"):
        template["spec"] |= {"hostNetwork": True, "dnsPolicy": live["spec"]["dnsPolicy"]}


def _inherit_container(container: Manifest, live: Manifest) -> None:
    names = {variable["name"] for variable in container["env"]}
    container["env"] += [variable for variable in live.get("env", ()) if variable["name"] not in names]

    arguments = container.get("args", [])
    replaced = _PORT_FLAGS | {_flag_of(argument) for argument in arguments}
    keeping = False
    for argument in live.get("args", ()):
        if argument.startswith("-"):  # Anything else is the value of the flag before it.
            keeping = _flag_of(argument) not in replaced and argument != CONFINED
        if keeping:
            container["args"] = arguments = [*arguments, argument]


def _flag_of(argument: str) -> str:
    return argument.lstrip("-").partition("=")[0]


def _certificate_volume(live: Manifest | None, existing: Existing) -> Manifest | None:
    """Whoever issues the webhook certificate now goes on doing so, and both managers can serve during the switch."""
    if live:
        mounts = {
            mount["mountPath"].rstrip("/"): mount["name"] for mount in main_container(live).get("volumeMounts", ())
        }
        volumes: list[Manifest] = live["spec"]["template"]["spec"].get("volumes", [])
        if _CERTIFICATES in mounts:
            return next(volume for volume in volumes if volume["name"] == mounts[_CERTIFICATES])
    if existing.injected_from:
        return {"name": "cert", "secret": {"secretName": _CERTIFICATE_SECRET}}
    return None


def _inherit_webhooks(configuration: Manifest, live: Manifest, existing: Existing, options: Options) -> None:
    if source := annotations_of(live).get(_INJECTED_CA) or existing.injected_from:
        configuration["metadata"]["annotations"] = {_INJECTED_CA: source}
    if options.single_namespace:
        return
    # Whatever an operator has kept away from the webhooks stays away.
    confined = {"matchLabels": {"kubernetes.io/metadata.name": options.namespace}}
    live_hooks = {webhook["name"]: webhook for webhook in live.get("webhooks") or ()}
    for webhook in configuration["webhooks"]:
        for field in ("namespaceSelector", "objectSelector"):
            selector = live_hooks.get(webhook["name"], {}).get(field)
            if selector and selector != confined:
                webhook[field] = selector
