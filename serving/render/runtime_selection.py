"""Which ServingRuntime serves a model, and when none does, why each one lost."""

from collections.abc import Sequence

from serving.api.predictor import Model
from serving.api.runtime import ServingRuntime, SupportedFormat
from serving.render.errors import SpecError

PROTOCOLS = ("v1", "v2", "grpc-v1", "grpc-v2")

_NOT_AUTOMATIC = "has autoSelect off, so it must be named in model.runtime"


def select_runtime(model: Model, runtimes: Sequence[ServingRuntime], *, multi_node: bool = False) -> ServingRuntime:
    """`runtimes` are those of the service's namespace and those of the cluster."""
    if model.runtime is not None:
        return _named(model, runtimes)
    named_format = [runtime for runtime in runtimes if _entries(runtime, model.model_format.name)]
    objections = [(runtime, _objection(runtime, model, multi_node)) for runtime in named_format]
    candidates = [runtime for runtime, objection in objections if objection is None]
    if not candidates:
        candidates = [runtime for runtime, why in objections if why == _NOT_AUTOMATIC and runtime.is_fallback]
    if not candidates:
        raise SpecError("NoSupportingRuntime", _explain_none(model, objections, runtimes))

    # Sorting is stable, so the last key given decides first.
    candidates.sort(key=lambda runtime: runtime.name)
    candidates.sort(key=lambda runtime: runtime.metadata.creation_timestamp or "", reverse=True)
    return min(
        candidates,
        key=lambda runtime: (
            runtime.is_cluster_scoped,
            -(runtime.priority_for(model.model_format.name) or 0),
            PROTOCOLS.index(protocol) if (protocol := best_protocol(runtime)) else len(PROTOCOLS),
        ),
    )


def best_protocol(runtime: ServingRuntime) -> str | None:
    return next((protocol for protocol in PROTOCOLS if protocol in runtime.spec.protocol_versions), None)


def _named(model: Model, runtimes: Sequence[ServingRuntime]) -> ServingRuntime:
    found = [runtime for runtime in runtimes if runtime.name == model.runtime]
    if not found:
        able = sorted(runtime.name for runtime in runtimes if _matching(runtime, model))
        advice = f"name one of {', '.join(able)}" if able else "create it"
        raise SpecError(
            "RuntimeNotRecognized",
            f"model.runtime: there is no ServingRuntime or ClusterServingRuntime {model.runtime!r}; {advice}.",
        )
    runtime = min(found, key=lambda runtime: runtime.is_cluster_scoped)
    subject = f"model.runtime: {runtime.kind} {runtime.name}"
    if runtime.spec.disabled:
        raise SpecError("RuntimeDisabled", f"{subject} is disabled. Enable it, or name another.")
    if objection := _protocol_objection(runtime, model.protocol_version) or _format_objection(runtime, model):
        raise SpecError("NoSupportingRuntime", f"{subject} {objection}. Name another, or change the model.")
    return runtime


def _objection(runtime: ServingRuntime, model: Model, multi_node: bool) -> str | None:
    """Why the runtime is not chosen automatically, as the rest of a sentence that starts with its name."""
    if runtime.spec.disabled:
        return "is disabled"
    if runtime.spec.multi_model:
        return "is for ModelMesh (multiModel)"
    if multi_node != (runtime.spec.worker_spec is not None):
        return "has no workerSpec" if multi_node else "needs a workerSpec on the predictor"
    objection = _format_objection(runtime, model) or _protocol_objection(runtime, model.protocol_version or "v1")
    if objection or any(entry.auto_select for entry in _matching(runtime, model)):
        return objection
    return _NOT_AUTOMATIC


def _protocol_objection(runtime: ServingRuntime, protocol: str | None) -> str | None:
    if protocol is None or runtime.speaks(protocol):
        return None
    return f"speaks {', '.join(runtime.spec.protocol_versions)} and not {protocol} (see model.protocolVersion)"


def _format_objection(runtime: ServingRuntime, model: Model) -> str | None:
    if _matching(runtime, model):
        return None
    name, version = model.model_format.name, model.model_format.version
    if entries := _entries(runtime, name):
        versions = ", ".join(entry.version or "(none)" for entry in entries)
        return f"supports {name} version {versions} and not {version}"
    return f"does not support the format {name!r}"


def _entries(runtime: ServingRuntime, format_name: str) -> list[SupportedFormat]:
    return [entry for entry in runtime.spec.supported_model_formats if entry.name == format_name]


def _matching(runtime: ServingRuntime, model: Model) -> list[SupportedFormat]:
    version = model.model_format.version
    return [entry for entry in _entries(runtime, model.model_format.name) if version in (None, entry.version)]


def _explain_none(
    model: Model, objections: Sequence[tuple[ServingRuntime, str | None]], runtimes: Sequence[ServingRuntime]
) -> str:
    opening = f"No runtime can serve the format {model.model_format.name!r}"
    if objections:
        return f"{opening}: {'; '.join(sorted(f'{runtime.name} {why}' for runtime, why in objections))}."
    formats = sorted({entry.name for runtime in runtimes for entry in runtime.spec.supported_model_formats})
    if not formats:
        return f"{opening}: there is no ServingRuntime in the namespace, and no ClusterServingRuntime."
    return f"{opening}: none lists it. Add a ServingRuntime, or use one of {', '.join(formats)}."
