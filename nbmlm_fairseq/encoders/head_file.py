"""The file that makes a classifier of a sentence encoder's folder."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

HEAD_FILE = "head.npz"


@dataclass(frozen=True, eq=False)
class StoredHead:
    """The logits are ``features @ weights + bias``, with the features of ``sentence_model.py``."""

    classes: list[str]
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def load(cls, folder: Path) -> StoredHead:
        with np.load(folder / HEAD_FILE) as arrays:
            return cls(arrays["classes"].tolist(), arrays["weights"], arrays["bias"])

    def save(self, folder: Path) -> None:
        np.savez(folder / HEAD_FILE, classes=np.array(self.classes), weights=self.weights, bias=self.bias)
