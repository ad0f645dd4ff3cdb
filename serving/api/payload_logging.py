"""What a service can ask of its payload logger beyond KServe's fields."""

from dataclasses import dataclass

from serving.api.own_annotations import AnnotationSettings, setting, switch


@dataclass(frozen=True)
class LoggingSettings(AnnotationSettings):
    failures: bool = setting("salver.dev/log-failures", switch, False)
