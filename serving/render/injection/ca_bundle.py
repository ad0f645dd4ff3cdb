"""The private certificate authorities of a container that reads or writes storage."""

import posixpath
from dataclasses import dataclass

from serving.api.containers import env_value
from serving.kube.objects import Manifest
from serving.render.injection.edits import add_named, items, literal, mount
from serving.render.injection.inputs import Inputs

GLOBAL_CA_BUNDLE = "global-ca-bundle"
"""The ConfigMap in a service's namespace to which the controller copies the configured CA bundle."""

_VOLUME = "cabundle-cert"


@dataclass(frozen=True)
class CaBundle:
    config_map: str
    path: str

    def mount_in_initializer(self, spec: Manifest, container: Manifest) -> None:
        self._mount(spec, container, {"name": _VOLUME, "configMap": {"name": self.config_map}})

    def mount_in_agent(self, spec: Manifest, container: Manifest) -> None:
        """KServe mounts none, so this must keep no pod from starting that starts there."""
        if any(each["mountPath"].rstrip("/") == self.path.rstrip("/") for each in items(container, "volumeMounts")):
            return
        # The initializer may have other credentials, and so another bundle.
        taken = any(volume.get("name") == _VOLUME for volume in items(spec, "volumes"))
        name = f"agent-{_VOLUME}" if taken else _VOLUME
        self._mount(spec, container, {"name": name, "configMap": {"name": self.config_map, "optional": True}})

    def _mount(self, spec: Manifest, container: Manifest, volume: Manifest) -> None:
        add_named(container, "env", literal("CA_BUNDLE_CONFIGMAP_NAME", self.config_map))
        add_named(container, "env", literal("CA_BUNDLE_VOLUME_MOUNT_POINT", self.path))
        mount(spec, container, volume, self.path, read_only=True)


def ca_bundle_for(container: Manifest, inputs: Inputs) -> CaBundle | None:
    """The bundle that the container's credentials name, or else the cluster's."""
    config = inputs.config.storage_initializer
    config_map = env_value(container, "AWS_CA_BUNDLE_CONFIGMAP")
    if not config_map and config.ca_bundle_config_map_name:
        at_home = inputs.namespace == inputs.manager_namespace
        config_map = config.ca_bundle_config_map_name if at_home else GLOBAL_CA_BUNDLE
    if not config_map:
        return None
    file = env_value(container, "AWS_CA_BUNDLE")
    path = posixpath.dirname(posixpath.normpath(file)) if file else config.ca_bundle_volume_mount_path
    return CaBundle(config_map, path)
