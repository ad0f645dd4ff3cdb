"""The API server's rules for names, labels and annotations."""

import re
from collections.abc import Iterator

from configmap.fields import DNS_LABEL
from serving.api.problems import Problem
from serving.kube.objects import Manifest, annotations_of, labels_of

_NAME_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"(?=[^/]{{1,253}}(/|\Z)){_NAME_PART}(\.{_NAME_PART})*"
_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = f"({_SUBDOMAIN}/)?{_WORD}"
_WORD_RULE = "use at most 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"
_MAX_ANNOTATION_BYTES = 256 << 10


def check_metadata(obj: Manifest) -> Iterator[Problem]:
    """For an object whose metadata has the right types."""
    name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace")
    if not re.fullmatch(_SUBDOMAIN, name):
        fix = "use at most 253 lower-case letters, digits, dashes and dots, with a letter or digit at each end"
        yield Problem("metadata.name", f'"{name[:80]}" is not a Kubernetes name', fix)
    if namespace and not re.fullmatch(DNS_LABEL, namespace):
        fix = "use at most 63 lower-case letters, digits and dashes, with a letter or digit at each end"
        yield Problem("metadata.namespace", f'"{namespace[:80]}" cannot be a namespace', fix)
    for key, value in labels_of(obj).items():
        if not re.fullmatch(_KEY, key):
            yield Problem(f"metadata.labels[{key}]", "is not a valid key", f"after any prefix/, {_WORD_RULE}")
        if value and not re.fullmatch(_WORD, value):
            yield Problem(f"metadata.labels[{key}]", f'"{value[:80]}" cannot be a label\'s value', _WORD_RULE)
    annotations = annotations_of(obj)
    for key in annotations:
        if not re.fullmatch(_KEY, key.lower()):
            yield Problem(f"metadata.annotations[{key}]", "is not a valid key", f"after any prefix/, {_WORD_RULE}")
    if sum(len(f"{key}{value}".encode()) for key, value in annotations.items()) > _MAX_ANNOTATION_BYTES:
        yield Problem("metadata.annotations", "are over 256 KiB in all", "shorten them")
