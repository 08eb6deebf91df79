"""Patches that let fairseq call today's NumPy, torch and Hydra as it called those of 2022."""

from __future__ import annotations

import warnings
from types import SimpleNamespace

import numpy as np


def patch() -> None:
    # Stock masked_lm uses np.compat.long under --sample-break-mode eos, and NumPy 2 removed it.
    if not hasattr(np, "compat"):
        vars(np)["compat"] = SimpleNamespace(long=int)
    # Torch and Hydra warn at length about how fairseq calls them, which no user can change.
    warnings.filterwarnings("ignore", r"'pin_memory' argument is set|`torch\.cuda\.amp\.autocast")
    warnings.filterwarnings("ignore", r"(?s).*(hydra\.cc/docs|hydra\.experimental|strict flag)")
