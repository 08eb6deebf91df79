"""Runs a kernel that releases the interpreter lock over slices of its work."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from joblib import cpu_count

Result = TypeVar("Result")
_SLICES_A_THREAD = 8  # so that none waits long for the last


def in_threads(work: Callable[[slice], Result], size: int, threads: int) -> list[Result]:
    """Covers ``range(size)``. Zero threads means one for each core that this process may use."""
    threads = threads or cpu_count()
    if threads == 1 or size < 2:
        return [work(slice(0, size))]
    step = -(-size // (threads * _SLICES_A_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, (slice(start, min(start + step, size)) for start in range(0, size, step))))
