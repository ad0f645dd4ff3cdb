"""The manager's settings, and the flag for each."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from serving.flags import (
    ADDRESS,
    BOOLEAN,
    DURATION,
    HOST_DEFAULT,
    LIST,
    NUMBER,
    PORT,
    POSITIVE,
    TEXT,
    Address,
    Value,
    choice,
    flag,
)

T = TypeVar("T")


def _gates(text: str) -> tuple[tuple[str, bool], ...]:
    pairs = [item.partition("=") for item in text.split(",") if item.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected pairs such as A=true,B=false")
    return tuple((name.strip(), BOOLEAN.parse(value.strip())) for name, _, value in pairs)


def _checked(value: Value[T], is_valid: Callable[[T], object], expected: str) -> Value[T]:
    def parse(text: str) -> T:
        if not is_valid(parsed := value.parse(text)):
            raise ValueError(f"expected {expected}")
        return parsed

    return Value(value.name, parse)


def _matching(value: Value[str], pattern: str, expected: str) -> Value[str]:
    return _checked(value, re.compile(pattern).fullmatch, expected)


def _or_empty(value: Value[str]) -> Value[str]:
    return Value(value.name, lambda text: text and value.parse(text))


PERIOD = _checked(DURATION, lambda seconds: seconds > 0, "more than zero")
_RATE = _checked(NUMBER, lambda number: number > 0, "more than zero")
_GATES = Value("gates", _gates)
_NUMBERS = Value("numbers", lambda text: tuple(NUMBER.parse(bound.strip()) for bound in text.split(",")))
_BUCKETS = _checked(_NUMBERS, lambda bounds: list(bounds) == sorted(set(bounds)), "numbers in rising order")
_PATH = _matching(Value("path", str), r"(/[A-Za-z0-9._-]+)+", "a path such as /metrics")
_PREFIX = _matching(TEXT, r"([A-Za-z_][A-Za-z0-9_]*)?", "letters, digits and underscores")
_LEVEL = _matching(
    Value("level", str.lower),
    "|debug|info|error|panic|[1-9][0-9]{0,2}",
    "debug, info, error, panic or a whole number above zero",
)


@dataclass(frozen=True)
class Options:
    """Run the controllers and the admission webhooks.

    Example:
      salver manager --leader-elect --namespaces team-a,team-b
    """

    config: str = flag(TEXT, "", "A configuration file. A flag wins over the same setting in the file.")
    feature_gates: tuple[tuple[str, bool], ...] = flag(_GATES, "", "Gates to switch, such as A=true,B=false.")
    kubeconfig: str = flag(TEXT, "", "If empty: $KUBECONFIG, then the pod's service account, then ~/.kube/config.")
    namespaces: tuple[str, ...] = flag(LIST, "", "Serve only these namespaces. None, or an empty item, means all.")

    webhook_host: str = flag(TEXT, "", f"The address that the webhook port listens on. {HOST_DEFAULT}")
    webhook_port: int = flag(PORT, "9443", "The HTTPS port for admission.")
    webhook_cert_dir: str = flag(
        TEXT, "", "Where to look for tls.crt and tls.key. If empty: $TMPDIR/k8s-webhook-server/serving-certs."
    )
    enable_http2: bool = flag(BOOLEAN, "false", "Accepted and ignored: the TLS ports speak only HTTP/1.1.")
    health_probe_addr: Address | None = flag(ADDRESS, ":8081", "Where /healthz and /readyz listen, or 0.")
    pprof_bind_address: Address | None = flag(ADDRESS, "0", "Where /debug/pprof/ listens, or 0.")
    debugging_snapshot_enabled: bool = flag(BOOLEAN, "false", "Serve /snapshotz on the metrics port.")

    metrics_addr: Address | None = flag(ADDRESS, ":8080", "Where the metrics listen, or 0.")
    metrics_endpoint: str = flag(_PATH, "/metrics", "The path of the metrics.")
    secure_metrics: bool = flag(BOOLEAN, "false", "Serve the metrics over TLS, to tokens that RBAC allows the path.")
    metrics_prefix: str = flag(_PREFIX, "salver_", "The prefix of Salver's own metrics.")
    metrics_labels: tuple[str, ...] = flag(LIST, "", "Labels to copy from resources to the metrics about them.")
    metrics_ready_buckets: tuple[float, ...] = flag(
        _BUCKETS, "1,2.5,5,10,30,60,120,300,600,1200,3600", "The bounds, in seconds, of the time-to-Ready histogram."
    )

    leader_elect: bool = flag(BOOLEAN, "false", "Reconcile only while holding the Lease.")
    leader_elect_lease_duration: float = flag(PERIOD, "15s", "How long the others wait for a silent leader.")
    leader_elect_renew_deadline: float = flag(PERIOD, "10s", "How long a leader that cannot renew goes on.")
    leader_elect_retry_period: float = flag(PERIOD, "2s", "The time between attempts to take or renew the Lease.")
    leader_elect_resource_name: str = flag(TEXT, "kserve-controller-manager-leader-lock", "The name of the Lease.")
    leader_elect_resource_namespace: str = flag(TEXT, "", "The namespace of the Lease. If empty: the manager's.")

    controller_threads: int = flag(POSITIVE, "10", "How many resources of each kind are reconciled at once.")
    cache_sync_timeout: float = flag(PERIOD, "2m", "How long to wait at start for the first lists.")
    kube_client_qps: float = flag(NUMBER, "0", "Requests a second to the API server. 0 means no limit.")
    kube_client_burst: int = flag(POSITIVE, "500", "Requests allowed at once under --kube-client-qps.")
    workqueue_ratelimiter_bucket_qps: float = flag(_RATE, "10", "Retries a second, for each controller.")
    workqueue_ratelimiter_bucket_size: int = flag(POSITIVE, "100", "Retries allowed at once, for each controller.")
    workqueue_ratelimiter_max_delay: float = flag(DURATION, "0s", "The longest wait for a retry. 0s means no cap.")

    max_inactivity: float = flag(PERIOD, "10m", "Fail /healthz when work has waited this long and none has ended.")
    max_failing_time: float = flag(PERIOD, "15m", "Fail /healthz when work has waited this long and none succeeded.")
    max_startup_time: float = flag(PERIOD, "20m", "In place of --max-failing-time until the first success.")

    zap_devel: bool = flag(BOOLEAN, "false", "Default to console lines, the debug level and traces from warnings up.")
    zap_encoder: str = flag(_or_empty(choice("json", "console")), "", "The format of log lines. If empty: json.")
    zap_log_level: str = flag(_LEVEL, "", "debug, info, error or panic; a number means debug. If empty: info.")
    zap_stacktrace_level: str = flag(
        _or_empty(choice("info", "error", "panic")), "", "From which level to log a crash's trace. If empty: error."
    )
    zap_time_encoding: str = flag(
        choice("rfc3339", "rfc3339nano", "iso8601", "epoch", "millis", "nano"), "rfc3339", "The format of log times."
    )

    # These can be set only in the configuration file.
    namespace: str = ""
    concurrency: Mapping[str, int] = field(default_factory=dict)
    manage_certificates: bool = True
    webhook_service_name: str = "kserve-webhook-server-service"
    webhook_secret_name: str = "kserve-webhook-server-cert"
    frameworks: tuple[str, ...] | None = None
