"""Keeps freed memory for the next batch.

glibc gives each large tensor fresh pages, and hands them back when it is freed. The kernel then zeroes them again at
every batch, which takes several times as long as a pass over the tensor.
"""

from __future__ import annotations

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def reuse_memory() -> None:
    """For the rest of the process. It does nothing on other C libraries, or if the user has set that threshold."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**31 - 1)
