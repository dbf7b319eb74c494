"""Keep glibc from handing each large tensor back to the kernel, only to fault it in again at the next step."""

import ctypes
import platform
from functools import cache

# The numbers are `mallopt`'s, for M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_BYTES = {-1: 2**28, -2: 2**24, -3: 2**25}


@cache
def keep_freed_memory() -> None:
    """The process then holds on to at most 256 MiB that it has freed."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in _BYTES.items():
            ctypes.CDLL(None).mallopt(setting, size)
