"""Checks for the private functions of torch that we call for speed. Any release of torch may drop them."""

from __future__ import annotations

import logging
from functools import cache

import torch

log = logging.getLogger(__name__)


def torch_has(name: str, without_it: str) -> bool:
    """Return whether torch has the function. If not, warn once. ``without_it`` says what happens instead."""
    if hasattr(torch, name):
        return True
    _warn_once(name, without_it)
    return False


@cache
def _warn_once(name: str, without_it: str) -> None:
    log.warning(
        "torch %s has no %s, so %s. For full speed, install a version of torch that docs/install.md lists",
        torch.__version__,
        name,
        without_it,
    )
