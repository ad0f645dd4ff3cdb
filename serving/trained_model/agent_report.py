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
    NO_ROOM = "NoRoom"
    CRASHED_SERVER = "CrashedServer"
    LISTED = "Listed"
    """On demand: another pod is to check it, and this one holds no older version."""
    NOT_KEPT = "NotKept"
    """On demand: it is served, but its `min-copies` cannot be kept here."""


FAILURES = (State.CRASHED_SERVER, State.DOWNLOAD_FAILED, State.LOAD_FAILED, State.NO_ROOM)


class ModelReport(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str
    """Of the listed version, which is the one that `state` describes."""
    state: State
    message: str = ""
    measured: int = 0


class AgentReport(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    revision: str
    list_digest: str
    """Of the list that the agent last read, which shows whether the kubelet has refreshed the mount."""
    models: dict[str, ModelReport]
    """On demand, only those that are not checked yet or are in trouble, so that loads and evictions are no news."""
    memory_limit: int = 0
