"""The copy of the cluster's CA bundle that storage initializers mount, since a pod sees only its own namespace."""

from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import Key, Manifest
from serving.kube.shapes import data_of
from serving.render.errors import SpecError
from serving.render.injection.ca_bundle import GLOBAL_CA_BUNDLE
from serving.view import View

_FILE = "cabundle.crt"


def render_ca_bundle(namespace: str, view: View) -> Manifest | None:
    name = view.config.storage_initializer.ca_bundle_config_map_name
    if not name:
        return None
    source = Key(view.cluster_info.manager_namespace, name)
    certificates = data_of(view.get(CONFIG_MAP, source)).get(_FILE)
    if not certificates:
        raise SpecError(
            "CABundleNotFound",
            f"storageInitializer.caBundleConfigMapName names ConfigMap {source}, which is missing or has no {_FILE}.",
        )
    if source == (copy := Key(namespace, GLOBAL_CA_BUNDLE)):
        return None
    view.get(CONFIG_MAP, copy)  # Reading the copy makes an edit to it a trigger.
    return CONFIG_MAP.manifest({"name": GLOBAL_CA_BUNDLE, "namespace": namespace}, data={_FILE: certificates})
