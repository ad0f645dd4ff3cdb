"""A multi-model service's ConfigMap: which of its TrainedModels fit, and the `models.json` that lists them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import cast

from configmap.quantity import canonical_if_valid, quantity_or_none
from serving.api.containers import SERVER_CONTAINER, container_named, resources_of
from serving.api.inference_service import InferenceService
from serving.api.predictor import Predictor
from serving.api.status import ServingObject
from serving.kube.objects import Metadata, annotations_of, key_of, labels_of, owner_reference
from serving.kube.shapes import ConfigMap, data_of
from serving.render.model_config_name import model_config_name
from serving.trained_model.model_list import (
    FILE_NAME,
    ListedModel,
    ModelListError,
    entry_size,
    format_model_list,
    parse_model_list,
)

MODEL_CONFIG_LABEL = "salver.dev/model-config"
"""Lets the manager cache these ConfigMaps and no others."""
_UNMANAGED_ANNOTATION = "salver.dev/unmanaged-models"
"""Entries that had no TrainedModel when Salver took the ConfigMap over. They stay until one takes their name."""

CONFIG_MAP_BYTES = 1 << 20


@dataclass(frozen=True)
class Allocation:
    listed: dict[str, ListedModel]
    unmanaged: frozenset[str]
    memory_limit: Decimal
    over_memory: frozenset[str]
    over_size: frozenset[str]
    """Models whose present version would take the ConfigMap past its limit."""


def render_model_config(service: ServingObject, models: Iterable[ServingObject] = ()) -> ConfigMap:
    """The ConfigMap of a new service once it is Ready. `models` are the TrainedModels that name it."""
    predictor = InferenceService.parse(service).spec.predictor
    return update_model_config(None, service, allocate(predictor, models, None, admitting=True))


def listed_version(model: ServingObject) -> ListedModel:
    source = model["spec"]["model"]
    # The amount is spelt as KServe writes it, or taking over would reload the model.
    return ListedModel(source["storageUri"], source["framework"], str(canonical_if_valid(source["memory"])))


def listed_in(config: ConfigMap | None) -> dict[str, ListedModel]:
    try:
        return parse_model_list(list_text(config))
    except ModelListError:
        return {}  # Somebody has edited it, and it is about to be rewritten.


def list_text(config: ConfigMap | None) -> bytes:
    return data_of(config).get(FILE_NAME, "").encode()


def allocate(
    predictor: Predictor,
    models: Iterable[ServingObject],
    config: ConfigMap | None,
    *,
    admitting: bool,
    names_in_use: Collection[str] = (),
) -> Allocation:
    """Share out the predictor's memory and the ConfigMap's room: to listed models first, then to the oldest.

    A listed model is never dropped for lack of memory, and an unlisted one is added only while `admitting`.
    `names_in_use` are those of all the namespace's TrainedModels, needed when the ConfigMap is not yet ours.
    """
    stored = listed_in(config)
    versions = {model["metadata"]["name"]: listed_version(model) for model in sorted(models, key=_age)}
    unmanaged = _unmanaged(config, stored, names_in_use) - versions.keys()
    # A different amount means a new object under an old name, which has no claim to its place.
    already_listed = [
        name for name in versions if name in stored and _bytes(stored[name].memory) == _bytes(versions[name].memory)
    ]
    listed = {name: stored[name] for name in (*unmanaged, *already_listed)}

    limit = memory_limit(predictor)
    free_memory = limit - sum(_bytes(stored[name].memory) for name in unmanaged)
    free_bytes = CONFIG_MAP_BYTES - _other_bytes(config) - len(format_model_list(listed))
    over_memory, over_size = set(), set()
    for name in dict.fromkeys((*already_listed, *versions)):
        version, present = versions[name], listed.get(name)
        memory = _bytes(version.memory)
        if memory > free_memory:
            over_memory.add(name)
            if present is None:
                continue
        if version != present and (present or admitting):
            growth = entry_size(name, version) - (entry_size(name, present) if present else 0)
            if growth <= free_bytes:
                listed[name] = version
                free_bytes -= growth
            else:
                over_size.add(name)
        if present or name not in over_size:
            free_memory -= memory
    return Allocation(listed, frozenset(unmanaged), limit, frozenset(over_memory), frozenset(over_size))


def update_model_config(config: ConfigMap | None, service: ServingObject, allocation: Allocation) -> ConfigMap:
    """`config` as it should be. Its labels are the service's at creation, and what others have added is kept."""
    namespace, name = key_of(service)
    fresh = Metadata(name=model_config_name(name), namespace=namespace, labels=dict(labels_of(service)))
    config = config or ConfigMap(apiVersion="v1", kind="ConfigMap", metadata=fresh)
    annotations = {key: value for key, value in annotations_of(config).items() if key != _UNMANAGED_ANNOTATION}
    if allocation.unmanaged:
        annotations[_UNMANAGED_ANNOTATION] = ",".join(sorted(allocation.unmanaged))
    owners, uid = config["metadata"].get("ownerReferences", []), service["metadata"].get("uid")
    if uid and all(owner["uid"] != uid for owner in owners):
        owners = [*(owner for owner in owners if not owner.get("controller")), owner_reference(service)]
    labels = {**labels_of(config), MODEL_CONFIG_LABEL: "true"}
    metadata = {**config["metadata"], "labels": labels, "annotations": annotations, "ownerReferences": owners}
    return {
        **config,
        "metadata": cast(Metadata, {field: value for field, value in metadata.items() if value}),
        "data": data_of(config) | {FILE_NAME: format_model_list(allocation.listed).decode()},
    }


def _unmanaged(config: ConfigMap | None, stored: Mapping[str, ListedModel], names_in_use: Collection[str]) -> set[str]:
    if config is None:
        return set()
    if MODEL_CONFIG_LABEL not in labels_of(config):
        return stored.keys() - names_in_use
    return stored.keys() & annotations_of(config).get(_UNMANAGED_ANNOTATION, "").split(",")


def _other_bytes(config: ConfigMap | None) -> int:
    data = data_of(config) | (config.get("binaryData", {}) if config else {})
    return sum(len(value.encode()) for key, value in data.items() if key != FILE_NAME)


def _age(model: ServingObject) -> tuple[str, str]:
    return model["metadata"].get("creationTimestamp") or "", model["metadata"]["name"]


def memory_limit(predictor: Predictor) -> Decimal:
    if predictor.block:
        container = predictor.block.container
    else:
        container = container_named(predictor.containers, SERVER_CONTAINER) or next(iter(predictor.containers), {})
    return _bytes(resources_of(container, "limits").get("memory", 0))


@lru_cache(maxsize=1024)
def _bytes(quantity: str | int) -> Decimal:
    """KServe admitted negative amounts, which must not make room for others."""
    return max(quantity_or_none(quantity) or Decimal(0), Decimal(0))
