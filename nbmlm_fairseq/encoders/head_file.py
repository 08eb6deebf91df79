"""The file that makes a classifier of a sentence encoder's folder."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HEAD_FILE = "head.npz"


@dataclass(frozen=True, eq=False)
class StoredHead:
    """The logits are ``features @ weights + bias``, with the features of ``sentence_model.py``."""

    classes: list[str]
    weights: np.ndarray
    bias: np.ndarray
    neutral: np.ndarray | None = None  # the mean passage's logits; a head without them reads a text's first window

    @classmethod
    def load(cls, folder: Path) -> StoredHead:
        with np.load(folder / HEAD_FILE) as arrays:
            return cls(arrays["classes"].tolist(), arrays["weights"], arrays["bias"], arrays.get("neutral"))

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        np.savez(folder / HEAD_FILE, **arrays)
