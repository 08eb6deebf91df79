"""Imports the sentence-transformers library without the statistics that only its evaluators and searches call.

Those bring in scikit-learn, pandas and scipy.stats, which would add two seconds to ``fit`` and ``predict``.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from tqdm import TMonitor

from nbmlm_fairseq.errors import NbmlmError, first_line

_LIBRARY = "sentence_transformers"
# By module, the functions that the library imports by name.
_DEFERRED = {
    "sklearn.metrics": (
        "average_precision_score",
        "dcg_score",
        "f1_score",
        "matthews_corrcoef",
        "ndcg_score",
        "pairwise_distances",
    ),
    "scipy.stats": ("pearsonr", "spearmanr"),
}


@contextmanager
def without_collecting_garbage() -> Iterator[None]:
    """Pause the collector while libraries are imported, which makes many objects and little garbage."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def import_sentence_transformers() -> None:
    """Import the library, or say why that fails. Each deferred function imports its module at its first call."""
    threads = [thread for thread in threading.enumerate() if not isinstance(thread, TMonitor)]  # tqdm's only sleeps
    if _LIBRARY not in sys.modules and len(threads) == 1:  # no other thread may see a stand-in
        with suppress(ImportError):  # if a stand-in is the cause, the plain import will succeed
            _import_with_stand_ins()
    try:
        import_module(_LIBRARY)
    except ImportError as error:
        raise NbmlmError(
            "A sentence encoder needs the package sentence-transformers, which cannot be imported "
            f"({first_line(error)}). Install it again."
        ) from None


def _import_with_stand_ins() -> None:
    stand_ins = {name: _StandIn(name) for name in _DEFERRED if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        import_module(_LIBRARY)
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()


class _StandIn(ModuleType):
    """Stands for a module until something other than a deferred function is asked of it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        # Python itself asks for these, which must not bring in the real module.
        self.__file__ = __file__
        self.__path__ = []

    def __getattr__(self, name: str) -> Any:
        if name in _DEFERRED[self.__name__]:
            return lambda *args, **kwargs: self._real(name)(*args, **kwargs)
        return self._real(name)

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def _real(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)
