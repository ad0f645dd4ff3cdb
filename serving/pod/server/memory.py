"""The memory that this process uses, for the agent that decides which models it may load."""

import gc
import os
from functools import cache
from typing import Literal

import psutil

from serving.http.heap import return_freed_memory

Effort = Literal["none", "return", "collect"]


def memory_used(effort: Effort) -> int:
    """What an unloaded model has freed seems to be in use until it is given back."""
    if effort == "collect":
        gc.collect()
    if effort != "none":
        return_freed_memory()
    return int(_process(os.getpid()).memory_info().rss)


@cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)
