"""The one way in which rendering fails."""

from collections.abc import Mapping
from typing import TypeVar

from serving.api.own_annotations import AnnotationSettings

Settings = TypeVar("Settings", bound=AnnotationSettings)


class SpecError(Exception):
    """The resource cannot be rendered until someone changes it or what it refers to. Retrying does not help.

    `reason` goes on the component's condition, and the message says what is wrong and what to do.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def checked_settings(type_: type[Settings], annotations: Mapping[str, str], reason: str) -> Settings:
    """Admission may not have seen these: they can come from a runtime, or have been stored by another manager."""
    try:
        return type_.of(annotations)
    except ValueError as error:
        raise SpecError(reason, f"The annotation {error}") from error
