"""The memory that this process uses, for the agent that decides which models it may load."""

import gc

import psutil

from serving.http.heap import return_freed_memory


def memory_used(collect: bool) -> int:
    """What an unloaded model has freed is first given back, or it would seem to be in use."""
    if collect:
        gc.collect()
    return_freed_memory()
    return int(psutil.Process().memory_info().rss)
