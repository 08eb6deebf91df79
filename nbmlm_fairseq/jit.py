"""Compiles a function with numba, and keeps the result on disk where there is a place for it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import njit

log = logging.getLogger(__name__)


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # as in a container, where neither the package nor the home folder can be written
            _warn_once()
            return njit(nogil=True, **options)(function)

    return compiled


@cache
def _warn_once() -> None:
    log.warning("There is no folder to keep compiled code in, so each run compiles it again. Set NUMBA_CACHE_DIR")
