"""Keeps freed memory for the next batch.

glibc gives each large tensor fresh pages, and hands them back when it is freed. The kernel then zeroes them again at
every batch, which takes several times as long as a pass over the tensor.
"""

from __future__ import annotations

import ctypes
import os
import platform

# The numbers of two of mallopt's parameters, from malloc.h, and the highest value that it takes.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_HIGHEST = 2**31 - 1


def reuse_memory() -> None:
    """Have glibc keep freed memory for the rest of the process.

    This does nothing with another C library, or if the user has set MALLOC_MMAP_THRESHOLD_.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _HIGHEST)
