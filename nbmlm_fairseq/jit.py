"""Compiles kernels with numba, keeps them on disk where there is a place for that, and runs them in threads."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from joblib import cpu_count
from numba import config, njit
from numba.core import event

from nbmlm_fairseq.files import cache_folder
from nbmlm_fairseq.progress import duration

log = logging.getLogger(__name__)

Result = TypeVar("Result")
_SLICES_A_THREAD = 8  # several, so that no thread waits long for the last one to finish


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like ``numba.njit(**options)``, whose functions are cached and release the GIL."""

    def compiled(function: Callable[..., Any]) -> Any:
        # numba reads this setting when a function is decorated. It is put back, for other libraries that use numba.
        users_folder = config.CACHE_DIR
        config.CACHE_DIR = users_folder or _own_folder()
        try:
            return njit(cache=True, nogil=True, no_cfunc_wrapper=True, **options)(function)
        except RuntimeError:  # as in a container, where neither the package nor the home folder can be written
            _warn_once()
            return njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
        finally:
            config.CACHE_DIR = users_folder

    return compiled


def _own_folder() -> str:
    """Return our folder among the user's caches, or "" if the user has no home.

    numba's own choice is inside the package, where pip would leave it behind to shadow the next install.
    """
    try:
        folder = cache_folder()
    except RuntimeError:
        return ""
    return str(folder) if folder.is_absolute() else ""


@cache
def _warn_once() -> None:
    log.warning("There is no folder to keep compiled code in, so each run compiles it again. Set NUMBA_CACHE_DIR")


class _NotCompiled(Exception):
    pass


class _StopCompiling(event.Listener):
    """Interrupts the thread that made it, when numba finds no code in its cache and is about to compile."""

    def __init__(self) -> None:
        self._thread = threading.current_thread()

    def on_start(self, event: event.Event) -> None:
        if threading.current_thread() is self._thread:
            raise _NotCompiled

    def on_end(self, event: event.Event) -> None:
        pass


def announce_compiling(what: str, toy_run: Callable[[], object], seconds: float) -> float:
    """If the kernels that ``toy_run`` calls are yet to be compiled, say so and return ``seconds``. Else return 0."""
    try:
        with event.install_listener("numba:compile", _StopCompiling()):
            toy_run()
    except _NotCompiled:
        log.info("%s must be compiled, once on this machine. That takes about %s", what, duration(seconds))
        return seconds
    return 0.0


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
