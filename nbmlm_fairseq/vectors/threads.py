"""Runs a kernel that releases the interpreter lock over slices of its work."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

Result = TypeVar("Result")
_SLICES_A_THREAD = 8  # several, so that no thread waits long for the last one to finish


def in_threads(work: Callable[[slice], Result], size: int, threads: int) -> list[Result]:
    """Call ``work`` on slices that cover ``range(size)``, and return the results in order.

    Zero ``threads`` means one for each core that this process may use.
    """
    threads = threads or cpu_count()
    if threads == 1 or size < 2:
        return [work(slice(0, size))]
    length = math.ceil(size / (threads * _SLICES_A_THREAD))
    slices = [slice(start, min(start + length, size)) for start in range(0, size, length)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, slices))
