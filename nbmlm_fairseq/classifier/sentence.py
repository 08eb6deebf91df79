"""The fitted part ``sentence``: a linear head over an encoder's features. Its folder has the files of both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.encoder import open_encoder
from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.running import VECTORS, Runner


def load(folder: Path, saved: dict[str, Any]) -> Sentences:
    return Sentences(open_encoder(folder), StoredHead.load(folder), saved.get("scale", 1.0))


@dataclass(frozen=True, eq=False)
class Sentences:
    encoder: Runner
    head: StoredHead
    scale: float = 1.0  # of its logits

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.run(self.encoder.framing.windows(texts).items, VECTORS)

    def __call__(self, documents: Texts) -> DocumentRows:
        logits, features = self.head.read(self.encoder, self.head.passages(self.encoder, documents.texts))
        blank = np.array([not text.strip() for text in documents.texts], bool)
        return DocumentRows("sentence", documents.ids, self.scale * logits, blank, features)

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        self.head.save(folder)
        return {"scale": self.scale}
