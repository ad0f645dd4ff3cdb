"""The whole `inferenceservice-config` ConfigMap as one frozen value."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, cast

from configmap import pods, services
from configmap.decoding import ConfigError, S, Section, decode
from configmap.ingress import IngressConfig
from configmap.salver import SalverConfig


class _Key(Generic[S]):
    """An attribute of Config that gives one key's section, or raises the reason why there is none."""

    def __init__(self, name: str, section: type[S]) -> None:
        self.name, self.section = name, section
        # A section's checks hold for a key that is present. A missing key gives the defaults, unchecked.
        self.default = section.model_construct()

    def __get__(self, config: "Config", owner: type) -> S:
        value = config.sections.get(self.name, self.default)
        if isinstance(value, ConfigError):
            raise ConfigError(*value.args)
        return cast(S, value)


@dataclass(frozen=True)
class Config:
    """Reading the attribute of a key that has never been valid raises ConfigError, so only what needs it fails."""

    sections: Mapping[str, Section | ConfigError]

    deploy = _Key("deploy", services.DeployConfig)
    ingress = _Key("ingress", IngressConfig)
    storage_initializer = _Key("storageInitializer", pods.StorageInitializerConfig)
    credentials = _Key("credentials", pods.CredentialsConfig)
    agent = _Key("agent", pods.AgentConfig)
    logger = _Key("logger", pods.LoggerConfig)
    batcher = _Key("batcher", pods.BatcherConfig)
    metrics_aggregator = _Key("metricsAggregator", pods.MetricsAggregatorConfig)
    router = _Key("router", pods.RouterConfig)
    explainers = _Key("explainers", services.ExplainersConfig)
    inference_service = _Key("inferenceService", services.InferenceServiceConfig)
    security = _Key("security", services.SecurityConfig)
    service = _Key("service", services.ServiceConfig)
    multi_node = _Key("multiNode", services.MultiNodeConfig)
    autoscaler = _Key("autoscaler", services.AutoscalerConfig)
    opentelemetry_collector = _Key("opentelemetryCollector", services.OpenTelemetryCollectorConfig)
    local_model = _Key("localModel", services.LocalModelConfig)
    salver = _Key("salver", SalverConfig)

    def has(self, key: str) -> bool:
        """Whether the ConfigMap has the key, such as `salver`."""
        return key in self.sections

    @property
    def art(self) -> services.ArtConfig:
        """The ART explainer's settings: those under `inferenceService`, laid over those under `explainers`."""
        override = self.inference_service.explainers.art
        return self.explainers.art.model_copy(update=override.model_dump(exclude_unset=True))


_KEYS: list[_Key[Any]] = [value for value in vars(Config).values() if isinstance(value, _Key)]


def load_config(data: Mapping[str, str], previous: Config | None = None) -> tuple[Config, list[ConfigError]]:
    """The configuration and its errors. A bad key stays as it was in `previous`, and the good ones take effect."""
    sections: dict[str, Section | ConfigError] = {}
    errors = []
    for key in _KEYS:
        if key.name not in data:
            continue
        try:
            sections[key.name] = decode(key.name, data[key.name], key.section)
        except ConfigError as error:
            errors.append(error)
            if previous is None:
                # KServe ignores a bad `service` key, so a cluster that works may well have one.
                sections[key.name] = key.default if key.name == "service" else error
            elif key.name in previous.sections:
                kept = previous.sections[key.name]
                sections[key.name] = error if isinstance(kept, ConfigError) else kept
    return Config(sections), errors
