"""The fitted part ``nb-mlm``: a fine-tuned transformer. Its features are its head's hidden layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.encoder import open_encoder
from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.encoders.folder import HEAD_FILE, StoredHead
from nbmlm_fairseq.encoders.running import Runner


def load(folder: Path, saved: dict[str, Any]) -> Transformer:
    encoder: Any = open_encoder(folder)
    head = StoredHead.load(folder) if (folder / HEAD_FILE).exists() else encoder.head  # as a Transformers folder has it
    weights = np.load(folder / "joint.npy") if saved.get("joint") else None
    return Transformer(encoder, head, saved.get("scale", 1.0), weights)


@dataclass(frozen=True, eq=False)
class Transformer:
    encoder: Runner
    head: StoredHead  # its last linear layer
    scale: float = 1.0  # of its own logits
    weights: np.ndarray | None = None  # features x classes, from the joint fit

    @property
    def history(self) -> dict[str, Any]:
        """How the transformer's weights came about."""
        return self.encoder.notes.get("nbmlm_history", {})

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        passages = self.head.passages(self.encoder, texts)
        return passages.mean(self.encoder.run(passages.items))

    def __call__(self, documents: Texts) -> DocumentRows:
        passages = self.head.passages(self.encoder, documents.texts)
        by_passage = self.encoder.run(passages.items)
        logits, features = self.scale * self.head.logits(passages, by_passage), passages.mean(by_passage)
        if self.weights is not None:
            logits = logits + features @ self.weights
        is_known = [self.encoder.framing.has_known_token(sample) for sample in passages.items]
        blank = np.bincount(passages.owners, is_known, len(documents.texts)) == 0
        return DocumentRows("nb-mlm", documents.ids, logits, blank, features)

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        self.head.save(folder)
        if self.weights is not None:
            np.save(folder / "joint.npy", self.weights)
        return {"scale": self.scale, "joint": self.weights is not None}
