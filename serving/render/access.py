"""What a pod template needs for keys, limits and counts."""

from serving.access.layout import ACCESS, BALANCED, ENTRANCES, Mode
from serving.api.access import AUTH_SECRET, AccessSettings, access_mode
from serving.kube.objects import AnyObject, Manifest, annotations_of
from serving.render.errors import checked_settings
from serving.render.injection.access_files import access_labels, declare_ports, equip
from serving.render.injection.edits import section


def access_settings(owner: AnyObject) -> AccessSettings:
    return checked_settings(AccessSettings, annotations_of(owner), "InvalidAccessSetting")


def mark_template(template: Manifest, owner: AnyObject) -> None:
    """Tell the pod webhook what the owner asks for now, whichever revision the template is."""
    annotations = section(template["metadata"], "annotations")
    for key in (ACCESS, AUTH_SECRET, BALANCED):
        annotations.pop(key, None)
    if mode := access_mode(owner):
        secret = access_settings(owner).secret
        annotations |= {ACCESS: mode} | ({AUTH_SECRET: secret} if secret else {})
    elif not annotations:
        del template["metadata"]["annotations"]


def equip_router(template: Manifest, owner: AnyObject, mode: Mode, *, in_knative: bool) -> None:
    """The pod webhook need not see a router's pods, so all is in the template. Knative allows it only one port."""
    entrances = () if in_knative else ENTRANCES[mode][:1]
    router = template["spec"]["containers"][0]
    equip(template["spec"], router, owner, secret := access_settings(owner).secret, entrances)
    section(template["metadata"], "labels").update(access_labels(mode, secret))
    if not in_knative:
        declare_ports(router, entrances)
