"""What `salver` can do, as names only, so that `salver --help` and each subcommand import nothing else."""

from typing import NamedTuple


class Subcommand(NamedTuple):
    module: str
    summary: str


# For people. Each module has a click command named `command`.
LOCAL = {
    "up": Subcommand("salver.commands.up", "Serve a model, or apply manifests, on the local cluster."),
    "down": Subcommand("salver.commands.down", "Stop the local cluster."),
    "status": Subcommand("salver.commands.status", "Show the local cluster and what runs on it."),
    "predict": Subcommand("salver.commands.predict", "Send a request to a service, model or graph."),
    "logs": Subcommand("salver.commands.logs", "Print the logs of a service or graph."),
    "cache": Subcommand("salver.commands.cache", "List or clear the models that the local cluster has downloaded."),
    "kubectl": Subcommand("salver.commands.kubectl", "Run kubectl against the local cluster."),
}
OFFLINE = {
    "init": Subcommand("salver.commands.init", "Print the YAML that serves a model's file, folder or URI."),
    "validate": Subcommand("salver.commands.validate", "Check manifests as the API server and the webhooks would."),
    "render": Subcommand("salver.commands.render", "Print the objects and pods that manifests become."),
}
CLUSTER = {
    "diff": Subcommand("salver.commands.diff", "Show what applying manifests would change, and whether pods restart."),
    "why": Subcommand("salver.commands.why", "Explain why a service, model or graph is not Ready."),
    "console": Subcommand("salver.commands.console", "Watch a cluster's models on a read-only web page."),
    "top": Subcommand("salver.commands.top", "Show live requests, errors and latency, with no Prometheus."),
    "keys": Subcommand("salver.commands.keys", "Create, list or revoke the keys that callers need."),
    "rollout": Subcommand("salver.commands.rollout", "Follow, promote, abort or undo a rollout."),
    "install": Subcommand("salver.commands.install", "Install or upgrade Salver in a cluster."),
    "uninstall": Subcommand("salver.commands.uninstall", "Remove Salver and leave users' resources alone."),
    "migrate": Subcommand("salver.commands.migrate", "Report what a switch from KServe would do, or go back."),
}
COMMANDS = LOCAL | OFFLINE | CLUSTER

# For pods. These take KServe's Go-style flags, so each parses its own: `main(arguments) -> int`.
PROGRAMS = {
    "manager": Subcommand("salver.manager.main", "Run the controllers and the admission webhooks."),
    "router": Subcommand("graph.router.main", "Serve an InferenceGraph."),
    "activator": Subcommand(
        "serving.scale_to_zero.activator.main", "Hold requests for services that are scaled to zero."
    ),
    "agent": Subcommand("serving.pod.agent.main", "Pull models, log payloads and batch requests beside a server."),
    "storage-initializer": Subcommand("serving.pod.initializer", "Download models before a server starts."),
    "model-server": Subcommand("serving.pod.server.main", "Serve models over the V1, V2 and gRPC protocols."),
}
