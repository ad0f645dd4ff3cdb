"""The files, flags, labels and ports that an agent and a router both need for keys, limits and counts."""

from collections.abc import Sequence

from serving.access.layout import ACCESS, POD_SETTINGS, REPORT_PORT, SETTINGS_FILE, TOKEN_FILE, Mode, keys_label
from serving.api.access import token_secret_name
from serving.kube.objects import AnyObject, Manifest
from serving.render.injection.edits import append, mount

_ACCESS_DIR, _KEYS_DIR = "/var/run/salver/access", "/var/run/salver/keys"


def equip(spec: Manifest, container: Manifest, owner: AnyObject, secret: str | None, entrances: Sequence[int]) -> None:
    """Give an agent or a router its files and its flags. No other container of the pod can read the files."""
    settings = {"path": SETTINGS_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{POD_SETTINGS}']"}}
    token = {"name": token_secret_name(owner), "items": [{"key": TOKEN_FILE, "path": TOKEN_FILE}]}
    sources = [{"secret": token}, {"downwardAPI": {"items": [settings]}}]
    mount(spec, container, {"name": "salver-access", "projected": {"sources": sources}}, _ACCESS_DIR, read_only=True)
    container["args"] += [f"--access-dir={_ACCESS_DIR}", f"--report-port={REPORT_PORT}"]
    container["args"] += [f"--entrance-port={port}" for port in entrances]
    if secret:
        # The kubelet empties an optional volume when its Secret is deleted. Any other would keep the last keys.
        volume = {"name": "salver-keys", "secret": {"secretName": secret, "optional": True}}
        mount(spec, container, volume, _KEYS_DIR, read_only=True)
        container["args"].append(f"--keys-dir={_KEYS_DIR}")


def access_labels(mode: Mode, secret: str | None) -> dict[str, str]:
    """What an equipped pod bears. A protected Service selects only the pods that check its Secret's keys."""
    return {ACCESS: mode} | (keys_label(secret) if secret else {})


def declare_ports(container: Manifest, entrances: Sequence[int]) -> None:
    ports = {"salver-report": REPORT_PORT} | {f"salver-{number}": port for number, port in enumerate(entrances)}
    append(
        container, "ports", *({"name": name, "containerPort": port, "protocol": "TCP"} for name, port in ports.items())
    )
