"""Lets us act after each update of fairseq's training loop, which offers a task no such call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

AFTER_UPDATE = "validate_and_save"  # the loop calls this function of its own module after every update
_LOOP_MODULES = ("fairseq_cli.train", "__main__")  # the second under `python -m fairseq_cli.train`


class _Wrapped(partial):
    """The loop's function inside our wrapper. The type marks it, so that it is not wrapped twice."""


def can_wrap() -> bool:
    """Return whether fairseq's loop is loaded, and has the function that we wrap."""
    return bool(_loops())


def is_wrapped() -> bool:
    return can_wrap() and all(isinstance(getattr(loop, AFTER_UPDATE), _Wrapped) for loop in _loops())


def wrap_after_update(wrapper: Callable[..., Any]) -> None:
    """Have the loop call ``wrapper(stock, cfg, trainer, task, epoch_itr, ...)`` in place of its ``stock`` function."""
    for loop in _loops():
        stock = getattr(loop, AFTER_UPDATE)
        if not isinstance(stock, _Wrapped):
            setattr(loop, AFTER_UPDATE, _Wrapped(wrapper, stock))


def _loops() -> list[ModuleType]:
    loaded = [sys.modules[name] for name in _LOOP_MODULES if name in sys.modules]
    return [module for module in loaded if hasattr(module, AFTER_UPDATE)]
