"""The name of the ConfigMap that lists a multi-model service's models, which its pods mount."""

_NAME_PREFIX, _NAME_SUFFIX = "modelconfig-", "-0"


def model_config_name(service_name: str) -> str:
    return f"{_NAME_PREFIX}{service_name}{_NAME_SUFFIX}"


def service_name_of(config_name: str) -> str:
    return config_name.removeprefix(_NAME_PREFIX).removesuffix(_NAME_SUFFIX)
