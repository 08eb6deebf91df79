"""The fitted part ``nb-mlm``: a fine-tuned transformer. Its features are its head's hidden layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.tokens.passages import Passages

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.prediction import EncoderClassifier


def load(folder: Path, saved: dict[str, Any]) -> Transformer:
    from nbmlm_fairseq.encoders.prediction import EncoderClassifier  # imports torch

    weights = np.load(folder / "joint.npy") if saved.get("joint") else None
    return Transformer(EncoderClassifier(folder), saved.get("scale", 1.0), weights)


@dataclass(frozen=True, eq=False)
class Transformer:
    encoder: EncoderClassifier
    scale: float = 1.0  # of its own logits
    weights: np.ndarray | None = None  # features x classes, from the joint fit

    @property
    def history(self) -> dict[str, Any]:
        """How the transformer's weights came about."""
        return getattr(self.encoder.config, "nbmlm_history", {})

    @property
    def neutral(self) -> np.ndarray | None:
        """The mean passage's logits. A model without them, such as a recipe's, reads a text's first window."""
        logits = getattr(self.encoder.config, "nbmlm_neutral_logits", None)
        return None if logits is None else np.array(logits)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._read(texts)[1]

    def __call__(self, documents: Texts) -> DocumentRows:
        own_logits, features, blank = self._read(documents.texts)
        logits = self.scale * own_logits
        if self.weights is not None:
            logits = logits + features @ self.weights
        return DocumentRows("nb-mlm", documents.ids, logits, blank, features)

    def _read(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each text's logits and features, and whether it is blank."""
        passages = Passages.whole(texts) if self.neutral is None else self.encoder.cutter(texts)
        logits, features, blank = self.encoder(passages.texts)
        is_blank = np.bincount(passages.owners, ~blank, len(texts)) == 0
        return passages.pooled(logits, self.neutral), passages.mean(features), is_blank

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        if self.weights is not None:
            np.save(folder / "joint.npy", self.weights)
        return {"scale": self.scale, "joint": self.weights is not None}
