"""The labels and annotations of a component's pods. The internal annotations are the pod webhook's instructions."""

from collections.abc import Iterable, Mapping

from configmap.config import Config
from serving.api.component import MODEL_MOUNT_PATH, Component, ComponentType
from serving.api.inference_service import InferenceService
from serving.api.payload_logging import LoggingSettings
from serving.api.predictor import Predictor
from serving.render.errors import SpecError, checked_settings
from serving.render.go_json import go_json
from serving.render.injection.inputs import INTERNAL
from serving.render.model_config_name import model_config_name

COMPONENT_LABEL = "component"

_SOURCE_URI = "storage-initializer-sourceuri"


Settings = dict[str, str | int | None]


def component_annotations(
    service: InferenceService, type_: ComponentType, component: Component, runtime: Mapping[str, str], config: Config
) -> dict[str, str]:
    def allowed(annotations: Mapping[str, str]) -> dict[str, str]:
        disallowed = config.inference_service.disallowed_annotations
        return {key: value for key, value in annotations.items() if key not in disallowed}

    settings: Settings = {_SOURCE_URI: component.storage_uri, **_sidecar_settings(type_, component)}
    if component.logger and _logs_failures({**service.annotations, **component.annotations}):
        settings["logger-failures"] = "true"
    if isinstance(component, Predictor):
        settings |= _predictor_settings(service, component)
    internal = {INTERNAL + name: str(value) for name, value in settings.items() if value is not None}
    return allowed(runtime) | allowed(service.annotations) | internal | allowed(component.annotations)


def is_behind_agent(type_: ComponentType, component: Component) -> bool:
    return bool(_sidecar_settings(type_, component))


def _logs_failures(annotations: Mapping[str, str]) -> bool:
    return checked_settings(LoggingSettings, annotations, "InvalidLoggerSetting").failures


def _sidecar_settings(type_: ComponentType, component: Component) -> Settings:
    settings: Settings = {}
    if logger := component.logger:
        settings |= {
            "logger": "true",
            "logger-sink-url": logger.url,
            "logger-mode": logger.mode or "",
            "logger-metadata-headers": _joined(logger.metadata_headers),
            "logger-metadata-annotations": _joined(logger.metadata_annotations),
        }
    if (batcher := component.batcher) and type_ != "explainer":
        settings |= {
            "batcher": "true",
            "batcher-max-batchsize": batcher.max_batch_size,
            "batcher-max-latency": batcher.max_latency,
        }
    return settings


def _predictor_settings(service: InferenceService, predictor: Predictor) -> Settings:
    settings: Settings = {}
    block = predictor.block
    if predictor.storage_uri is not None:
        settings["storage-container-name"] = predictor.storage_container_name or None
    if block and (storage := block.storage):
        parameters = None if storage.parameters is None else go_json(storage.parameters, sort_keys=True)
        settings |= {"storage-spec": "true", "storage-spec-key": storage.key, "storage-spec-param": parameters}
        if storage.path is not None and block.storage_uri is not None:
            raise SpecError("InvalidStorage", "The model has both storageUri and storage.path. Remove one of them.")
        if storage.path is not None:
            settings[_SOURCE_URI] = f"<scheme-placeholder>://{storage.path.removeprefix('/')}"
    if block and block.confidential and block.confidential.enabled:
        settings |= {"confidential-enabled": "true", "confidential-resource-id": block.confidential.resource_id or None}
    if predictor.is_multi_model:
        settings |= {
            "agent": "true",
            "configVolumeName": model_config_name(service.name),
            "configMountPath": "/mnt/configs",
            "modelDir": MODEL_MOUNT_PATH,
        }
    return settings


def _joined(items: Iterable[str] | None) -> str | None:
    return None if items is None else ",".join(items)
