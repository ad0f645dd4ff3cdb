"""Which tool installed KServe, and how to stop it from deleting or reverting what Salver goes on using."""

import shlex
from collections.abc import Iterable
from typing import Literal, NamedTuple

from salver.install.bundle import kind_of
from serving.kube.objects import Manifest, annotations_of, key_of, labels_of


class InstallTool(NamedTuple):
    tool: Literal["argo", "helm", "kubectl"]
    name: str = ""
    namespace: str = ""


def install_tool_of(obj: Manifest) -> InstallTool:
    annotations = annotations_of(obj)
    # Argo CD comes first: it renders charts itself, and may have adopted a release's objects.
    tracked = annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")[0]
    if application := tracked or labels_of(obj).get("argocd.argoproj.io/instance"):
        return InstallTool("argo", application.replace("_", "/"))  # `namespace_name`, outside Argo CD's own.
    if release := annotations.get("meta.helm.sh/release-name"):
        return InstallTool("helm", release, annotations.get("meta.helm.sh/release-namespace", ""))
    if application := labels_of(obj).get("app.kubernetes.io/instance"):
        return InstallTool("argo", application)  # Its default way of tracking before version 3.
    return InstallTool("kubectl")


def protection_steps(needed: Iterable[Manifest]) -> list[str]:
    """Lines for a shell, comments included. `needed` are the live objects that must outlast KServe."""
    held: dict[InstallTool, list[Manifest]] = {}
    for obj in needed:
        held.setdefault(install_tool_of(obj), []).append(obj)
    if [obj["kind"] for obj in held.get(InstallTool("kubectl"), ())] == ["Namespace"]:
        del held[InstallTool("kubectl")]  # It was made for a release or an application, and is in no manifest.
    steps = {"argo": _argo_steps, "helm": _helm_steps, "kubectl": _kubectl_steps}
    return [line for tool in sorted(held) for line in steps[tool.tool](tool, held[tool])]


def _helm_steps(release: InstallTool, objects: list[Manifest]) -> list[str]:
    records = ["--namespace", release.namespace, "--selector", f"owner=helm,name={release.name}"]
    return [
        f"# Helm release {release.name!r} holds {_summary(objects)}.",
        "# Never uninstall it: Helm reads `resource-policy: keep` from its own record, so no annotation protects them.",
        "# Save that record and delete it. The objects stay, and no `helm` command can touch them.",
        f"kubectl get secrets {shlex.join(records)} --output yaml > {shlex.quote(f'{release.name}-release.yaml')}",
        f"kubectl delete secrets {shlex.join(records)}",
    ]


def _argo_steps(application: InstallTool, objects: list[Manifest]) -> list[str]:
    names_by_namespace: dict[str, list[str]] = {}
    for obj in objects:
        names_by_namespace.setdefault(key_of(obj).namespace, []).append(f"{kind_of(obj)}/{key_of(obj).name}")
    annotate = ["kubectl", "annotate", "--overwrite"]
    keep = "argocd.argoproj.io/sync-options=Prune=false,Delete=false"
    return [
        f"# Argo CD application {application.name!r} holds {_summary(objects)}.",
        "# Stop it from syncing KServe's manager back, and from pruning or deleting these.",
        shlex.join(["argocd", "app", "set", application.name, "--sync-policy", "none"]),
        *(
            shlex.join([*annotate, *(["--namespace", namespace] if namespace else []), *names, keep])
            for namespace, names in sorted(names_by_namespace.items())
        ),
    ]


def _kubectl_steps(_: InstallTool, objects: list[Manifest]) -> list[str]:
    return [
        f"# kubectl or Kustomize applied {_summary(objects)}.",
        "# No annotation protects them from `kubectl delete -k` or `-f` on KServe's manifests, so never run that.",
        "# Applying those manifests again brings KServe's manager back: take them out of any pipeline that does.",
    ]


def _summary(objects: list[Manifest]) -> str:
    names_by_kind: dict[str, list[str]] = {}
    for obj in objects:
        names_by_kind.setdefault(obj["kind"], []).append(key_of(obj).name)
    return ", ".join(
        f"{kind} {names[0]!r}" if len(names) == 1 else f"{len(names)} {kind}s" for kind, names in names_by_kind.items()
    )
