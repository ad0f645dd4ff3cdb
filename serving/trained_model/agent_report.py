"""What an agent says about its models. The manager asks, so that a model's pod needs no API credentials."""

import enum

import msgspec

REPORT_PATH = "/salver/v1/models"
LONGEST_WAIT = 25.0
"""With `?after=<revision>`, the agent holds its answer for up to this many seconds, until there is news."""


class State(enum.StrEnum):
    LOADING = "Loading"
    LOADED = "Loaded"
    DOWNLOAD_FAILED = "DownloadFailed"
    LOAD_FAILED = "LoadFailed"


class ModelReport(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    """Of the listed version, which is the one that `state` describes."""
    state: State
    message: str = ""


class AgentReport(msgspec.Struct, frozen=True, rename="camel"):
    revision: str
    list_digest: str
    """Of the `models.json` that the agent last read, which shows whether the kubelet has refreshed the mount."""
    models: dict[str, ModelReport]
