"""The `salver.dev/` annotations of an InferenceService: a bad value is refused, and an unknown key gets a warning."""

from collections.abc import Callable, Iterator, Mapping

from serving.api.capacity import CAPACITY_CHECKS
from serving.api.inference_service import InferenceService
from serving.api.own_annotations import SAMPLE_REQUEST, annotation_problems
from serving.api.problems import Problem
from serving.api.rollout import ROLLOUT_PARSERS
from serving.scale_to_zero.annotations import SCALE_TO_ZERO_PARSERS

PARSERS: Mapping[str, Callable[[str], object]] = {
    **ROLLOUT_PARSERS,
    **SCALE_TO_ZERO_PARSERS,
    **CAPACITY_CHECKS,
    SAMPLE_REQUEST: str,
}
"""Every annotation that a user may set, with the parser that its feature uses. A ValueError says cause and fix."""


def check_own_annotations(service: InferenceService) -> Iterator[Problem]:
    yield from annotation_problems(service.annotations, PARSERS, "metadata")
    for type_, component in service.components.items():
        yield from annotation_problems(component.annotations, PARSERS, f"spec.{type_}")
