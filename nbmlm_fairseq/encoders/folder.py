"""What is read from an encoder's folder without torch: its identity, and the head that makes it a classifier."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.reader import source_digest

HEAD_FILE = "head.npz"


@dataclass(frozen=True, eq=False)
class StoredHead:
    """The logits are ``features @ weights + bias``, with the features of ``SentenceEncoder``."""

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


def encoder_identity(encoder: str) -> str:
    """Return a digest of a local model's files, by which unfinished work knows it. A hub name stands for itself."""
    path = Path(encoder)
    # A checkpoint is one file. A folder holds several, and a sentence encoder has more in folders such as 2_Dense.
    candidates = [path, *sorted(path.glob("*")), *sorted(path.glob("[0-9]*_*/*"))]
    files = [candidate for candidate in candidates if candidate.is_file()]
    if not files:
        return encoder
    digests = " ".join(source_digest(file) for file in files)
    return hashlib.blake2b(digests.encode(), digest_size=8).hexdigest()
