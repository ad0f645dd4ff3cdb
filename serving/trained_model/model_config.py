"""A multi-model service's ConfigMaps, which hold its list of models. Only one that loads on demand has several."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import cast

import msgspec

from serving.api.inference_service import InferenceService
from serving.api.model_loading import LoadingSettings, loads_on_demand
from serving.api.status import ServingObject
from serving.kube.objects import Metadata, annotations_of, key_of, labels_of, owner_reference
from serving.kube.shapes import ConfigMap, data_of
from serving.render.model_config_name import MOST_PARTS, model_config_name
from serving.trained_model.allocation import Allocation, Policy, StoredList, allocate, memory_limit
from serving.trained_model.model_list import (
    PART_FILES,
    SETTINGS_FILE,
    Entry,
    ListSettings,
    ModelListError,
    format_model_list,
    list_digest,
    parse_model_list,
)

MODEL_CONFIG_LABEL = "salver.dev/model-config"
"""Lets the manager cache these ConfigMaps and no others."""
_UNMANAGED_ANNOTATION = "salver.dev/unmanaged-models"
_SETTINGS_BYTES = 128

Configs = Sequence[ConfigMap | None]
"""By the number of their part. None is one that does not exist."""


def render_model_configs(service: ServingObject, models: Iterable[ServingObject] = ()) -> list[ConfigMap]:
    """The ConfigMaps of a new service once it is Ready. `models` are the TrainedModels that name it."""
    on_demand, configs = loads_on_demand(service), [None] * MOST_PARTS
    limit = memory_limit(InferenceService.parse(service).spec.predictor)
    policy = Policy(limit, on_demand=on_demand, shares_memory=not on_demand)
    allocation = allocate(policy, models, stored_list(service, configs))
    return list(filter(None, update_model_configs(configs, service, allocation)))


def stored_list(service: ServingObject, configs: Configs, names_in_use: Collection[str] = ()) -> StoredList:
    """`names_in_use` are those of all the namespace's TrainedModels, needed when the ConfigMap is not yet ours."""
    configs = configs if loads_on_demand(service) else configs[:1]
    parts = [_entries_in(config, number) for number, config in enumerate(configs)]
    other_bytes = [_other_bytes(config, number) for number, config in enumerate(configs)]
    other_bytes[0] += _SETTINGS_BYTES if _settings_data(service, None) else 0
    if (first := configs[0]) and MODEL_CONFIG_LABEL not in labels_of(first):
        unmanaged = parts[0].keys() - names_in_use
    else:
        recorded = annotations_of(first).get(_UNMANAGED_ANNOTATION, "") if first else ""
        unmanaged = parts[0].keys() & recorded.split(",")
    return StoredList(parts, other_bytes, frozenset(unmanaged))


def digest_of_configs(configs: Configs) -> str:
    return list_digest({name: text.encode() for config in configs for name, text in data_of(config).items()})


def update_model_configs(configs: Configs, service: ServingObject, allocation: Allocation) -> list[ConfigMap | None]:
    """`configs` as they should be. The first is always there, and another only while it has an entry."""
    wanted: list[ConfigMap | None] = [None] * len(configs)
    for number, part in enumerate(allocation.parts):
        if part or number == 0:
            data = data_of(configs[number]) | {PART_FILES[number]: format_model_list(part.values()).decode()}
            if number == 0:
                data.pop(SETTINGS_FILE, None)
                data |= _settings_data(service, configs[0])
            unmanaged = allocation.unmanaged if number == 0 else frozenset()
            wanted[number] = {**_owned(configs[number], number, service, unmanaged), "data": data}
    return wanted


def _owned(config: ConfigMap | None, number: int, service: ServingObject, unmanaged: frozenset[str]) -> ConfigMap:
    """Its labels are the service's at creation, and what others have added is kept."""
    namespace, name = key_of(service)
    fresh = Metadata(name=model_config_name(name, number), namespace=namespace, labels=dict(labels_of(service)))
    config = config or ConfigMap(apiVersion="v1", kind="ConfigMap", metadata=fresh)
    annotations = {key: value for key, value in annotations_of(config).items() if key != _UNMANAGED_ANNOTATION}
    if unmanaged:
        annotations[_UNMANAGED_ANNOTATION] = ",".join(sorted(unmanaged))
    owners, uid = config["metadata"].get("ownerReferences", []), service["metadata"].get("uid")
    if uid and all(owner["uid"] != uid for owner in owners):
        owners = [*(owner for owner in owners if not owner.get("controller")), owner_reference(service)]
    labels = {**labels_of(config), MODEL_CONFIG_LABEL: "true"}
    metadata = {**config["metadata"], "labels": labels, "annotations": annotations, "ownerReferences": owners}
    return {**config, "metadata": cast(Metadata, {field: value for field, value in metadata.items() if value})}


def _settings_data(service: ServingObject, config: ConfigMap | None) -> dict[str, str]:
    try:
        given = LoadingSettings.of(annotations_of(service))
    except ValueError:  # The service's status says so, and its pods keep the settings that they have.
        return {name: text for name, text in data_of(config).items() if name == SETTINGS_FILE}
    settings = ListSettings(given.timeout, given.disk, given.server_memory)
    return {SETTINGS_FILE: msgspec.json.encode(settings).decode()} if settings != ListSettings() else {}


def _entries_in(config: ConfigMap | None, number: int) -> dict[str, Entry]:
    with suppress(ModelListError):  # Somebody has edited it, and it is about to be rewritten.
        return parse_model_list(data_of(config).get(PART_FILES[number], "").encode())
    return {}


def _other_bytes(config: ConfigMap | None, number: int) -> int:
    data = data_of(config) | (config.get("binaryData", {}) if config else {})
    return sum(len(value.encode()) for key, value in data.items() if key not in (PART_FILES[number], SETTINGS_FILE))
