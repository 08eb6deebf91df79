"""Lets us choose where fairseq's training loop starts, and act after each update. It offers a task neither."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from fairseq import checkpoint_utils

from nbmlm_fairseq.compat.checks import require

DEFAULT_RESTORE_FILE = "checkpoint_last.pt"  # fairseq takes this name to mean the file in --save-dir
_RESETS = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")
AFTER_UPDATE = "validate_and_save"  # the loop calls this function of its own module after every update
_LOOP_MODULES = ("fairseq_cli.train", "__main__")  # the second under `python -m fairseq_cli.train`


class _Wrapped(partial):
    """The loop's function inside our wrapper. The type marks it, so that it is not wrapped twice."""


def resume_from_last_checkpoint(options: Any) -> None:
    """Have the run load its last checkpoint whole, whatever its ``options`` say to restore and to reset.

    ``options`` is the config's group ``checkpoint``. It stays as it is, so that later checkpoints still record it.
    """
    stock_load = require(checkpoint_utils, "load_checkpoint", "resume a run that began with --restore-file")

    def load_checkpoint(given: Any, *args: Any, **kwargs: Any) -> Any:
        if given is options:
            given = SimpleNamespace(**options)
            given.restore_file = DEFAULT_RESTORE_FILE
            for reset in _RESETS:
                setattr(given, reset, False)
        return stock_load(given, *args, **kwargs)

    checkpoint_utils.load_checkpoint = load_checkpoint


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
