"""The names of the ConfigMaps that list a multi-model service's models, which its pods mount."""

MOST_PARTS = 16
"""Of a list that loads on demand. Its pods mount them all, so that a longer list restarts none."""

_NAME_PREFIX = "modelconfig-"


def model_config_name(service_name: str, part: int = 0) -> str:
    return f"{_NAME_PREFIX}{service_name}-{part}"


def service_name_of(config_name: str) -> str:
    return config_name.removeprefix(_NAME_PREFIX).rpartition("-")[0]
