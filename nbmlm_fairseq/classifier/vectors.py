"""The fitted part ``dv``: a table of n-gram vectors, and a linear head over the document vectors that it infers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.vectors.model import VectorModel


def load(folder: Path, saved: dict[str, Any]) -> Vectors:
    with np.load(folder / "head.npz") as arrays:
        return Vectors(VectorModel.load(folder), **arrays)


@dataclass(frozen=True, eq=False)
class Vectors:
    model: VectorModel
    weights: np.ndarray  # dimensions x classes
    bias: np.ndarray

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.model.embed(texts)

    def __call__(self, documents: Texts) -> DocumentRows:
        if not self.weights.any():  # its scale came out as zero, so no vector is worth inferring
            blank = self.model.vocabulary.encode(documents.texts).sizes == 0
            return DocumentRows("dv", documents.ids, np.tile(self.bias, (len(blank), 1)), blank)
        vectors = self.embed(documents.texts)
        blank = np.logical_not(vectors.any(axis=1))
        return DocumentRows("dv", documents.ids, vectors @ self.weights + self.bias, blank)

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save(folder)
        np.savez(folder / "head.npz", weights=self.weights, bias=self.bias)
        return {}
