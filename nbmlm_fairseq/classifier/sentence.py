"""The fitted part ``sentence``. Its folder is that of a sentence encoder, with one more file for the head."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.tokens.passages import Passages

if TYPE_CHECKING:
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder


def load(folder: Path, saved: dict[str, Any]) -> Sentences:
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder  # imports torch

    return Sentences(SentenceEncoder(str(folder)), StoredHead.load(folder))


@dataclass(frozen=True, eq=False)
class Sentences:
    encoder: SentenceEncoder
    head: StoredHead

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.embed(texts)

    def __call__(self, documents: Texts) -> DocumentRows:
        neutral = self.head.neutral
        passages = Passages.whole(documents.texts) if neutral is None else self.encoder.cutter(documents.texts)
        distinct = {text: row for row, text in enumerate(dict.fromkeys(passages.texts))}  # boilerplate is read once
        features = self.encoder.features(list(distinct))[[distinct[text] for text in passages.texts]]
        logits = passages.pooled(features @ self.head.weights + self.head.bias, neutral)
        blank = np.array([not text.strip() for text in documents.texts], bool)
        return DocumentRows("sentence", documents.ids, logits, blank, passages.mean(features))

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        self.head.save(folder)
        return {}
