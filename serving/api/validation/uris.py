"""Storage URIs that are mistyped. None is quoted back, since it may hold a password or a signature."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from serving.api.problems import Problem, unworkable

_FORMS = {
    "s3": "s3://bucket/path",
    "gs": "gs://bucket/path",
    "hf": "hf://owner/model",
    "pvc": "pvc://claim/path",
    "oci": "oci://registry/image:tag",
    "oci+native": "oci+native://registry/image:tag",
    "https": "https://host/path",
    "http": "http://host/path",
    "hdfs": "hdfs://path",
    "webhdfs": "webhdfs://path",
    "file": "file:///path",
}
_START = re.compile(r"([A-Za-z0-9+]+)([:;][/\\]*|//)")
_BUCKET = ("names no bucket", r"[^/\s]+(/|$)")
_IMAGE = ("names no image", r"[^/\s]\S*$")
# By scheme: what is wrong if the rest of the URI does not start like the pattern.
_RESTS = {
    "s3": _BUCKET,
    "gs": _BUCKET,
    "hf": ("does not name an owner and a model", r"[^/:\s]+/[^/:\s]+([/:]|$)"),
    "pvc": ("does not start with a claim's name", r"[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/|$)"),
    "oci": _IMAGE,
    "oci+native": _IMAGE,
}


def check_uri(uri: str | None, path: str) -> Iterator[Problem]:
    """A scheme that is not known here may be a ClusterStorageContainer's, so it is left to rendering."""
    if not uri or "$(" in uri or "{{" in uri:
        return
    if uri != uri.strip():
        yield unworkable(path, "starts or ends with a space or a line break", "remove that")
    elif (start := _START.match(uri)) and (scheme := start[1].lower()) in _FORMS:
        if cause := _fault(scheme, uri):
            yield unworkable(path, cause, f"write it like {_FORMS[scheme]}")
    elif "://" not in uri and not uri.startswith(("/", ".", "~")):
        cause = "has no scheme, so it is taken for a path inside the pod"
        yield Problem(path, cause, "start it like s3://, or with ./ for `salver up`", warning=True)


def _fault(scheme: str, uri: str) -> str | None:
    if not uri.startswith(f"{scheme}://"):
        return f"does not start with {scheme}://"
    if scheme in ("http", "https"):
        try:
            url = urlsplit(uri)
            host, _ = url.hostname, url.port
        except ValueError:
            return "has no valid host and port"
        return None if host else "names no host"
    cause, pattern = _RESTS.get(scheme, ("names nothing", "."))
    return None if re.match(pattern, uri.removeprefix(f"{scheme}://")) else cause
