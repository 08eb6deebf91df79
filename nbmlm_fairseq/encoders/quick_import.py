"""Imports the sentence-transformers library without the statistics that only its evaluators and searches call.

Those bring in scikit-learn, pandas and much of SciPy, which would make ``predict`` start a quarter slower.
"""

from __future__ import annotations

import gc
import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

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


def import_sentence_transformers() -> None:
    """Import the library. The deferred functions still work in it, and import their modules at the first call."""
    if "sentence_transformers" in sys.modules or threading.active_count() > 1:  # no other thread may see a stand-in
        return
    stand_ins = {name: _StandIn(name) for name in _DEFERRED if name not in sys.modules}
    was_collecting = gc.isenabled()
    sys.modules.update(stand_ins)
    gc.disable()  # an import makes many objects and little garbage
    try:
        import_module("sentence_transformers")
    finally:
        for stand_in in stand_ins.values():
            stand_in.withdraw()
        if was_collecting:
            gc.enable()


class _StandIn(ModuleType):
    """Stands for a module until something other than a deferred function is asked of it."""

    __file__ = ""  # inspect looks for this in every module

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
