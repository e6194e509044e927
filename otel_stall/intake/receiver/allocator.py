"""Makes freed memory go back to the system, so that the process's size follows what it really holds.

Left alone, glibc keeps a heap for each thread and Arrow one of its own, and each stays at its own peak.
"""

import ctypes
import mmap
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def be_frugal() -> None:
    """Call this before Arrow allocates anything."""
    if _glibc is not None:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        _glibc.mallopt(_M_ARENA_MAX, 1)
        _glibc.mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 8 << 20)


def give_back() -> None:
    if _glibc is not None:
        _glibc.malloc_trim(0)


def resident_bytes() -> int:
    """This process's size, or 0 where the system does not tell."""
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
