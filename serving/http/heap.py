"""Keeps glibc from handing memory back to the kernel between one large payload and the next.

By default it does, and faulting the pages in again is about 40% of the cost of relaying a megabyte.
"""

import asyncio
import ctypes
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 32 * 2**20
_LARGEST_REUSED_BYTES = 4 * 2**20
_TRIM_SECONDS = 3


def reuse_freed_memory() -> None:
    """Free memory is returned every few seconds instead. With another C library this does nothing."""
    if not (libc := _glibc()):
        return
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
    loop = asyncio.get_running_loop()

    def trim() -> None:
        return_freed_memory()
        loop.call_later(_TRIM_SECONDS, trim)

    trim()


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(ctypes.c_size_t(0))


@cache
def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "mallopt") and hasattr(libc, "malloc_trim") else None
