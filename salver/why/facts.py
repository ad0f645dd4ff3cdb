"""What was found out about one resource. Explanations are made from this alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from salver.top.sampling import Sample
from salver.why.chain import Evidence
from serving.api.conditions import Condition
from serving.api.status import InferenceServiceStatus, ServingObject
from serving.diagnosis.crash import Crash
from serving.kube.objects import Manifest, key_of
from serving.kube.shapes import Deployment, Pod
from serving.redaction import redact_log
from serving.trained_model.cache_report import CacheReport

_SHOWN_LINES = 12
_LONGEST_LINE = 2048


@dataclass(frozen=True)
class Facts:
    resource: ServingObject
    deployments: Sequence[Deployment] | None = ()
    """None if they may not be read."""
    pods: Sequence[Pod] | None = ()
    """The live ones, those that are not Ready first. None if they may not be read."""
    events: Sequence[Manifest] = ()
    """Those of the pods that were looked into, oldest first."""
    logs: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Their ends, by pod and container."""
    absent_secrets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By ServiceAccount, the Secrets that it lists and that do not exist."""
    related: Mapping[str, "Facts | None"] = field(default_factory=dict)
    """A model's parent or a graph's steps, by name. None is one that does not exist; one left out may not be read."""
    unseen: Sequence[str] = ()
    caches: Sample[CacheReport] | None = None
    """From the Ready pods that load on demand: a service's, or a model's parent's. None if they may not be listed."""
    evicted: Sequence[Pod] = ()
    """Those that a full disk ended, and whose replacements are not Ready."""

    @property
    def name(self) -> str:
        return key_of(self.resource).name

    @property
    def namespace(self) -> str:
        return key_of(self.resource).namespace

    @property
    def spec(self) -> Manifest:
        return self.resource.get("spec") or {}

    @property
    def status(self) -> InferenceServiceStatus:
        return self.resource.get("status") or {}

    @property
    def is_ready(self) -> bool:
        return self.condition("Ready").is_true

    def condition(self, type_: str) -> Condition:
        """A condition that is absent is Unknown, with no reason."""
        return Condition.of(self.resource, type_)

    def condition_evidence(self, type_: str) -> Iterator[Evidence]:
        condition = self.condition(type_)
        reason = f" ({condition.reason})" if condition.reason else ""
        if text := condition.message or condition.reason:
            yield Evidence(f"Condition {type_}={condition.status}{reason}", text)

    def event_evidence(self, pod: Pod, *reasons: str) -> Iterator[Evidence]:
        """The pod's latest Event for each reason."""
        latest = {
            event.get("reason"): event
            for event in self.events
            if event["involvedObject"].get("uid") == pod["metadata"].get("uid")
        }
        for reason in reasons:
            if event := latest.get(reason):
                count = event.get("count") or (event.get("series") or {}).get("count") or 1
                times = f", {count} times" if count > 1 else ""
                yield Evidence(f"Event {reason} on pod {key_of(pod).name}{times}", event.get("message") or "")

    def log(self, pod: Pod, container: str) -> str:
        return self.logs.get((key_of(pod).name, container), "").rstrip()

    def log_evidence(self, pod: Pod, container: str, up_to: Crash | None = None) -> Iterator[Evidence]:
        """The last lines, or those that lead up to a crash."""
        lines = self.log(pod, container).splitlines()
        end = up_to.line + 1 if up_to else len(lines)
        cut = ", up to the error" if end < len(lines) else ""
        if shown := [line[:_LONGEST_LINE] for line in lines[:end][-_SHOWN_LINES:]]:
            yield Evidence(f"Log of {container} in pod {key_of(pod).name}{cut}", redact_log("\n".join(shown)))
        if up_to and up_to.last_words:
            yield Evidence("Last in that log", redact_log(up_to.last_words))
