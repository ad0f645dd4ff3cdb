"""From the command line, the configuration file and the environment to one checked set of options."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from configmap.fields import DNS_LABEL
from salver.manager.config_file import read_config_file
from salver.manager.frameworks import FRAMEWORKS
from salver.manager.gates import gate_problems
from salver.manager.options import Options
from salver.manager.resource_metrics import RESERVED_LABELS, label_name
from serving import flags

ENVIRONMENT: Mapping[str, str] = {
    "POD_NAMESPACE": "The manager's namespace. Default: kserve.",
    "KUBECONFIG": "Kubeconfig files, when --kubeconfig is not given.",
    flags.BIND_ADDRESS: "The host of every port whose flag or key gives none. Default: every interface.",
    "TMPDIR": "The parent of the default --webhook-cert-dir. Default: /tmp.",
    "CLUSTER_DOMAIN": "Default: from the search line of /etc/resolv.conf, or cluster.local.",
    "SYSTEM_NAMESPACE": "The home of Knative's config-domain. Default: knative-serving.",
    "KNATIVE_CONFIG_AUTOSCALER_NAMESPACE": "The home of Knative's config-autoscaler. Default: knative-serving.",
}


class BadSettings(Exception):
    """Its arguments are all the problems found."""


def load_settings(arguments: Sequence[str], environment: Mapping[str, str]) -> Options:
    options = flags.parse_or_exit(Options, arguments, program="salver manager")
    problems: list[str] = []
    if options.config:
        from_file, problems = read_config_file(Path(options.config))
        if options.feature_gates and from_file.get("feature_gates"):
            problems.append("feature gates are set both by --feature-gates and in the file; keep one")
        given = {
            argument.lstrip("-").partition("=")[0].replace("-", "_") for argument in arguments if argument[:1] == "-"
        }
        options = dataclasses.replace(options, **{key: from_file[key] for key in from_file.keys() - given})

    namespace = options.namespace or environment.get("POD_NAMESPACE") or "kserve"
    default_cert_dir = Path(environment.get("TMPDIR") or "/tmp", "k8s-webhook-server", "serving-certs")
    namespaces = tuple(dict.fromkeys(name.strip() for name in options.namespaces))
    options = dataclasses.replace(
        options,
        namespace=namespace,
        namespaces=() if "" in namespaces else namespaces,
        leader_elect_resource_namespace=options.leader_elect_resource_namespace or namespace,
        webhook_cert_dir=options.webhook_cert_dir or str(default_cert_dir),
    )
    if problems := [*problems, *_contradictions(options), *gate_problems(dict(options.feature_gates))]:
        raise BadSettings(*problems)
    return options


def _contradictions(options: Options) -> Iterator[str]:
    if options.leader_elect_lease_duration <= options.leader_elect_renew_deadline:
        yield "the lease duration must be longer than the renew deadline"
    if options.leader_elect_renew_deadline <= 1.2 * options.leader_elect_retry_period:
        yield "the renew deadline must be longer than 1.2 times the retry period"
    for namespace in (options.namespace, *options.namespaces):
        if not re.fullmatch(DNS_LABEL, namespace):
            yield f"{namespace!r} is not the name of a namespace"
    for name in options.frameworks or ():
        if name not in FRAMEWORKS:
            yield f"integrations.frameworks: unknown name {name!r}; use {', '.join(FRAMEWORKS)}"
    kinds = [framework.group_kind for framework in FRAMEWORKS.values() if framework.controller]
    for name in options.concurrency:
        if name not in kinds:
            yield f"controller.groupKindConcurrency: unknown kind {name!r}; use {', '.join(kinds)}"
    labels = [*RESERVED_LABELS, *map(label_name, options.metrics_labels)]
    if len(set(labels)) < len(labels) or "" in labels:
        yield f"--metrics-labels must differ from each other, and from {', '.join(RESERVED_LABELS)}"
    if options.metrics_endpoint == "/snapshotz":
        yield "--metrics-endpoint cannot be /snapshotz"


def cluster_domain(environment: Mapping[str, str], resolv_conf: Path = Path("/etc/resolv.conf")) -> str:
    if domain := environment.get("CLUSTER_DOMAIN"):
        return domain
    try:
        found = re.search(r"^search\b.*?[ \t]svc\.(\S+?)\.?(?:\s|$)", resolv_conf.read_text(), re.MULTILINE)
    except OSError:
        found = None
    return found[1] if found else "cluster.local"
