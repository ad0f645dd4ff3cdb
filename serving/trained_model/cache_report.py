"""What a pod that loads models on demand tells of them, on its report port. Counts are since its agent started."""

from typing import Literal

from msgspec import Struct

CACHE_PATH = "/salver/v1/cache"
"""It lists the models that are loading or in memory. With `?model=NAME` it lists that one, even if only on disk."""

Place = Literal["loading", "memory", "disk"]


class CachedModel(Struct):
    name: str
    place: Place
    size: int
    """The bytes of memory that it counts for."""
    hits: int
    misses: int
    load_seconds: float
    """Of its latest load, with the download if there was one."""
    idle_seconds: float
    is_kept: bool
    """For `min-copies`."""


class CacheCounts(Struct):
    """A request counts on the pod that serves it."""

    hits: int = 0
    misses: int = 0
    """Requests that waited for a load."""
    refused: int = 0
    """Misses that got 503, as there was no room."""
    forwarded: int = 0
    """Requests that entered here and were served by a sibling."""
    loads: int = 0
    load_seconds: float = 0
    """In the server, added up."""
    downloads: int = 0
    download_seconds: float = 0
    evictions: int = 0
    """From memory."""
    disk_evictions: int = 0


class CacheReport(Struct):
    process: str
    """Another one has started from zero."""
    clock: float
    """Seconds since it started."""
    counts: CacheCounts
    listed: int
    loaded: int
    memory_used: int
    """By the server, with its models."""
    memory_limit: int
    is_measured: bool
    """Otherwise `memory_used` is added up from what the models declare."""
    room: int
    """The memory that models may take: the limit, less the server's own and a margin."""
    disk_used: int
    disk_limit: int
    siblings: int
    """The other pods that this one can pass a request to."""
    models: list[CachedModel]
    is_home: bool = False
    """Whether a request for the model of `?model=` would load it on this pod."""
