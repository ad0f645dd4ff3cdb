"""How a model server tells its agent, which cannot see the server's cgroup, how much memory it uses."""

from msgspec import Struct

MEMORY_PATH = "/salver/v1/memory"
COLLECT = "?collect=true"
"""Asks the server to look for garbage first, which may take it a tenth of a second."""

MEMORY_HEADER = b"salver-memory-used"
"""On the answer to a load. It includes what is free but has not been given back, which `MEMORY_PATH` does first."""


class MemoryUse(Struct):
    used: int
    """The resident bytes of all its processes."""
