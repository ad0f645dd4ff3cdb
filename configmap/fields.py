"""Strings with a syntax of their own, checked when the ConfigMap is read."""

import re
from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator

from configmap.decoding import Section
from configmap.duration import parse_duration
from configmap.gotemplate import Template
from configmap.quantity import parse_quantity

DNS_LABEL = "[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_NAMESPACED_NAME = re.compile(f"{DNS_LABEL}/{DNS_LABEL}")


def parse_namespaced_name(text: str) -> tuple[str, str]:
    if not _NAMESPACED_NAME.fullmatch(text):
        raise ValueError(f'"{text}" is not <namespace>/<name>, each of lower-case letters, digits and dashes')
    namespace, _, name = text.partition("/")
    return namespace, name


def _parsable_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


QuantityText = Annotated[str, _parsable_by(parse_quantity)]
DurationText = Annotated[str, _parsable_by(parse_duration)]
TemplateText = Annotated[str, _parsable_by(Template)]
NamespacedName = Annotated[str, _parsable_by(parse_namespaced_name)]


class Resources(Section):
    """A container's CPU and memory."""

    cpu_request: QuantityText = ""
    cpu_limit: QuantityText = ""
    memory_request: QuantityText = ""
    memory_limit: QuantityText = ""

    @property
    def resources(self) -> dict[str, dict[str, str]]:
        """A new `resources` object for a container, with the figures that are set."""
        sides = {
            "limits": {"cpu": self.cpu_limit, "memory": self.memory_limit},
            "requests": {"cpu": self.cpu_request, "memory": self.memory_request},
        }
        return {
            side: {name: amount for name, amount in amounts.items() if amount}
            for side, amounts in sides.items()
            if any(amounts.values())
        }
