"""The links that a pod goes through, from the queue to its readiness probe."""

import re
from collections.abc import Callable, Iterator
from textwrap import shorten

from salver.why.advice import DOWNLOAD, FREE_THE_DISK, LOAD, NATIVE_CRASH, OWN_CODE, SCHEDULING, Advice, advise
from salver.why.chain import Evidence, Link, State, broken, not_reached, ok, waiting, worst
from salver.why.containers import Container, containers_of
from salver.why.facts import Facts
from serving.api.containers import INITIALIZER_CONTAINER
from serving.diagnosis.disk import DISK_FULL
from serving.diagnosis.pods import crash_in, exit_cause, pending_probe, unscheduled
from serving.integrations.cluster_autoscaler import PODS_SCHEDULED
from serving.integrations.gang_scheduler import DEFAULT_SCHEDULER
from serving.integrations.kueue import QUEUE_LABEL
from serving.integrations.provisioning import WAITING_FOR_NODES
from serving.kube.objects import is_ready, key_of, labels_of
from serving.kube.shapes import Pod
from serving.redaction import redact, redact_log
from serving.render.component_metadata import COMPONENT_LABEL

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START_FAILURES = ("CreateContainerError", "RunContainerError")
# In the words of the kubelet, or of the pod webhook.
_ABSENT = re.compile(r'(?i)\b(secret|configmap)s? "?([a-z0-9.-]+)(?:" not found|(?:, [^,]*,)? does not exist)')
_LONGEST_CAUSE = 400
_KINDS = {"secret": "Secret", "configmap": "ConfigMap"}


def worst_pod_link(name: str, facts: Facts) -> Link:
    """The link for the pod that fares worst at it."""
    if facts.pods is None:
        return Link(name, State.UNSEEN, "Pods may not be read.")
    return worst(_STAGES[name](pod, facts) for pod in facts.pods) or not_reached(name)


def disk_link(facts: Facts) -> Iterator[Link]:
    """Only after an eviction, which the pod that took its place shows nothing of."""
    if evidence := [Evidence(f"Status of {_title(pod)}", pod["status"]["message"].strip()) for pod in facts.evicted]:
        yield broken("disk", "The last pod ran out of disk space, and was evicted.", evidence, FREE_THE_DISK)


def missing_object(name: str, report: Evidence, namespace: str) -> Link | None:
    """The link for a report that the pod needs an object which does not exist."""
    if not (match := _ABSENT.search(report.text)):
        return None
    what = f"{_KINDS[match[1].lower()]} {match[2]}"
    return broken(name, f"{what} does not exist.", [report], f"Create {what} in namespace {namespace}.")


def _quota(pod: Pod, facts: Facts) -> Link:
    gates = [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]
    queue = labels_of(pod).get(QUEUE_LABEL)
    if not gates:
        return ok("quota", f"Admitted by queue {queue}." if queue else "Nothing holds the pods back.")
    evidence = [*facts.condition_evidence("Admitted"), Evidence(f"Scheduling gates of {_title(pod)}", ", ".join(gates))]
    if queue:
        fix = f"Wait, free some quota, or raise it. `kubectl describe localqueue {queue}` shows what is in use."
        return waiting("quota", f"Queued in {queue}, waiting for quota.", evidence, fix)
    return waiting("quota", "A scheduling gate holds the pod.", evidence, "See the controller that set the gate.")


def _scheduling(pod: Pod, facts: Facts) -> Link:
    if node := pod["spec"].get("nodeName"):
        return ok("scheduling", f"On node {node}.")
    if pod["spec"].get("schedulingGates"):
        return not_reached("scheduling")
    if (refusal := unscheduled(pod)) is None:
        scheduler = pod["spec"].get("schedulerName") or DEFAULT_SCHEDULER
        return waiting("scheduling", f"Waiting for {scheduler}.", fix=f"If this lasts, check that {scheduler} runs.")
    report = refusal.message or refusal.reason
    evidence = [Evidence(f"Scheduler, on {_title(pod)}", report), *facts.condition_evidence("GangScheduled")]
    scale_up = list(facts.event_evidence(pod, "TriggeredScaleUp"))
    if facts.condition(PODS_SCHEDULED).reason == WAITING_FOR_NODES:
        scale_up += facts.condition_evidence(PODS_SCHEDULED)
    if scale_up:
        return waiting("scheduling", "No node has room, and the cluster is adding one.", evidence + scale_up)
    evidence += facts.event_evidence(pod, "NotTriggerScaleUp")
    return broken("scheduling", "No node can take the pod.", evidence, advise(SCHEDULING, report))


def _secrets(pod: Pod, facts: Facts) -> Link:
    containers = containers_of(pod)
    reports = [
        Evidence(f"Status of {each.name} in {_title(pod)}", each.waiting.get("message") or "")
        for each in containers
        if each.waiting.get("reason") == "CreateContainerConfigError"
    ]
    if not any(each.has_started for each in containers):
        reports += facts.event_evidence(pod, "FailedMount", "FailedAttachVolume")
    if reports:
        fix = "Correct the env, envFrom or volumes that the message names."
        return missing_object("secrets", reports[0], facts.namespace) or broken(
            "secrets", "The pod's environment or volumes cannot be set up.", reports, fix
        )
    account = pod["spec"].get("serviceAccountName") or "default"
    absent = facts.absent_secrets.get(account)
    if absent and any(each.must_finish and each.has_failed for each in containers):
        return broken(
            "secrets",
            f"Secret {absent[0]} does not exist, so the download has no credentials.",
            [Evidence(f"ServiceAccount {account}", f"lists {', '.join(absent)}")],
            f"Create Secret {absent[0]} in namespace {facts.namespace}, then delete {_title(pod)} so that it is used.",
        )
    if any(each.has_started or each.waiting.get("reason") in _PULL_FAILURES for each in containers):
        return ok("secrets", "No Secret, ConfigMap or volume is reported missing.")
    return not_reached("secrets")


def _image(pod: Pod, facts: Facts) -> Link:
    containers = containers_of(pod)
    for container in containers:
        if container.waiting.get("reason") in _PULL_FAILURES:
            # While the kubelet backs off, the status says only that; the registry's answer is in the Event.
            evidence = [_waiting_evidence(pod, container), *facts.event_evidence(pod, "Failed")]
            if evidence[-1].text in evidence[0].text:
                del evidence[1:]
            if any(DISK_FULL.search(each.text) for each in evidence):
                summary = f"The node has no disk space for image {container.spec.get('image')}."
                return broken("image", summary, evidence, "Free some of the node's disk, or use nodes with more.")
            fix = "Correct the image's name and tag. For a private registry, set imagePullSecrets."
            return broken("image", f"Image {container.spec.get('image')} cannot be pulled.", evidence, fix)
    upcoming = next((each for each in containers if not (each.must_finish and each.is_healthy)), containers[-1])
    if not pod["spec"].get("nodeName") or upcoming.waiting.get("reason") == "CreateContainerConfigError":
        return not_reached("image")
    if not upcoming.has_started and upcoming.waiting.get("reason") not in _START_FAILURES:
        evidence = list(facts.event_evidence(pod, "Pulling", "FailedCreatePodSandBox"))
        return waiting("image", f"The node is preparing {upcoming.spec.get('image')}.", evidence)
    return ok("image", ", ".join(dict.fromkeys(each.spec.get("image", "") for each in containers if each.has_started)))


def _download(pod: Pod, facts: Facts) -> Link:
    preparing = [each for each in containers_of(pod) if each.must_finish]
    if not preparing:
        return ok("download", "Nothing to download.") if pod["spec"].get("nodeName") else not_reached("download")
    container = next((each for each in preparing if not each.is_healthy), None)
    if container is None:
        return ok("download", ", ".join(filter(None, map(_source, preparing))) or "Done.")
    source = _source(container)
    if container.has_failed:
        summary = f"{source} cannot be downloaded." if source else f"Init container {container.name} fails."
        return _failure("download", summary, DOWNLOAD if source else LOAD, pod, container, facts)
    if container.is_running:
        summary = f"Downloading {source}." if source else f"Init container {container.name} is running."
        return waiting("download", summary, facts.log_evidence(pod, container.name))
    return not_reached("download")


def _load(pod: Pod, facts: Facts) -> Link:
    containers = containers_of(pod)
    for container in containers:
        if container.waiting.get("reason") in _START_FAILURES:
            evidence = [_waiting_evidence(pod, container)]
            fix = FREE_THE_DISK if DISK_FULL.search(evidence[0].text) else "Correct its command."
            return broken("load", f"Container {container.name} cannot start.", evidence, fix)
    servers = [each for each in containers if not each.must_finish]
    if failed := next((each for each in servers if each.has_failed), None):
        if _killed_by_probe(pod, failed, facts):
            return ok("load", "The server starts.")
        advice = LOAD if _serves_by_runtime(pod, facts) else OWN_CODE
        return _failure("load", f"Container {failed.name} exits instead of serving.", advice, pod, failed, facts)
    if not all(each.is_running for each in servers):
        return not_reached("load")
    restarted = [
        f" {each.name} was restarted {each.status['restartCount']} times, last for {each.last_exit.get('reason')}."
        for each in servers
        if each.status.get("restartCount") and each.last_exit
    ]
    return ok("load", "The server runs." + "".join(restarted))


def _probes(pod: Pod, facts: Facts) -> Link:
    if is_ready(pod):
        pods = facts.pods or ()
        return ok("probes", f"{sum(map(is_ready, pods))} of {len(pods)} Ready.")
    servers = [each for each in containers_of(pod) if not each.must_finish]
    container = next((each for each in servers if not each.is_healthy), servers[0])
    evidence = [*facts.event_evidence(pod, "Unhealthy", "Killing"), *facts.log_evidence(pod, container.name)]
    if _killed_by_probe(pod, container, facts):
        fix = "If the model is just slow to load, add a startupProbe that allows for it. Otherwise correct the probe."
        return broken("probes", f"Container {container.name} is killed for failing its probe.", evidence, fix)
    if not container.is_running:
        return not_reached("probes")
    fix = "A large model takes a while. If this lasts, check that the server has its model, and listens where probed."
    return waiting(
        "probes", f"Container {container.name} has not passed its {pending_probe([container])}.", evidence, fix
    )


def _failure(name: str, summary: str, advice: Advice, pod: Pod, container: Container, facts: Facts) -> Link:
    if container.ran_out_of_memory:
        return _out_of_memory(name, pod, container, facts)
    written = (container.last_exit.get("message") or "").strip()
    # One line is the program's own last word. More are the end of its log, which may have lost the cause.
    is_own_word = bool(written) and "\n" not in written
    crash = None if is_own_word else crash_in(facts.log(pod, container.name), container)
    cause = redact_log(crash.cause) if crash else exit_cause(container)
    log = list(facts.log_evidence(pod, container.name, crash))
    report = cause or "".join(each.text for each in log)
    if DISK_FULL.search(report):
        summary, fix = f"Container {container.name} ran out of disk space.", FREE_THE_DISK
    elif crash or container.fault:
        summary = f"{summary.removesuffix('.')}: {shorten(cause, _LONGEST_CAUSE, placeholder=' ...')}"
        fix = advise(advice, cause) if crash else NATIVE_CRASH
    else:
        # Earlier lines may hold an error that the program outlived.
        fix = advise(advice, report.rpartition("\n")[2])
    is_shown = crash or container.fault or (not is_own_word and facts.log(pod, container.name).endswith(written))
    return broken(name, summary, [_exit_evidence(pod, container, "" if is_shown else cause), *log], fix)


def _out_of_memory(name: str, pod: Pod, container: Container, facts: Facts) -> Link:
    evidence = [_exit_evidence(pod, container, ""), *facts.log_evidence(pod, container.name)]
    limit = f", at its limit of {container.memory_limit}" if container.memory_limit else ""
    setting = "storageInitializer.memoryLimit in inferenceservice-config" if _source(container) else None
    fix = f"Raise {setting or 'resources.limits.memory, and requests.memory with it'}."
    return broken(name, f"Container {container.name} ran out of memory{limit}.", evidence, fix)


def _serves_by_runtime(pod: Pod, facts: Facts) -> bool:
    is_predictor = labels_of(pod).get(COMPONENT_LABEL, "predictor") == "predictor"
    return is_predictor and "model" in (facts.spec.get("predictor") or ())


def _killed_by_probe(pod: Pod, container: Container, facts: Facts) -> bool:
    killings = facts.event_evidence(pod, "Killing")
    return container.has_failed and any(f"{container.name} failed" in killing.text for killing in killings)


def _source(container: Container) -> str:
    """What the storage initializer downloads; empty for any other container."""
    arguments = container.spec.get("args") or [] if container.name == INITIALIZER_CONTAINER else []
    return redact(", ".join(arguments[::2]), {})


def _exit_evidence(pod: Pod, container: Container, cause: str) -> Evidence:
    ended = container.last_exit
    code = f"exit code {ended['exitCode']} ({ended.get('reason')})" if ended else "it keeps exiting"
    return Evidence(f"Status of {container.name} in {_title(pod)}", f"{code}: {cause}" if cause else code)


def _waiting_evidence(pod: Pod, container: Container) -> Evidence:
    text = ": ".join(filter(None, (container.waiting.get("reason"), container.waiting.get("message"))))
    return Evidence(f"Status of {container.name} in {_title(pod)}", text)


def _title(pod: Pod) -> str:
    return f"pod {key_of(pod).name}"


_STAGES: dict[str, Callable[[Pod, Facts], Link]] = {
    "quota": _quota,
    "scheduling": _scheduling,
    "secrets": _secrets,
    "image": _image,
    "download": _download,
    "load": _load,
    "probes": _probes,
}
