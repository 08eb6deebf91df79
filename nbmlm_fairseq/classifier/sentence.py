"""The fitted parts ``sentence`` and ``cloze``: a linear head over an encoder's features, both in one folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from nbmlm_fairseq.classifier.encoder import OnnxEncoder, open_encoder
from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.encoders.folder import TEMPLATE, StoredHead
from nbmlm_fairseq.encoders.running import DEPTHS, STATES, VECTORS, Runner
from nbmlm_fairseq.tokens.passages import Passages


def load(folder: Path, saved: dict[str, Any]) -> Sentences:
    encoder = open_encoder(folder)
    fitted = Cloze if TEMPLATE in encoder.notes else Sentences
    return fitted(encoder, StoredHead.load(folder), saved.get("scale", 1.0))


@dataclass(frozen=True, eq=False)
class Sentences:
    name: ClassVar[str] = "sentence"

    encoder: Runner
    head: StoredHead
    scale: float = 1.0  # of its logits

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.run(self.encoder.framing.windows(texts).items, VECTORS)

    def __call__(self, documents: Texts) -> DocumentRows:
        passages = self.head.passages(self.encoder, documents.texts)
        return self._rows(documents, passages, self.encoder.run(passages.items))

    @property
    def knows_token_logits(self) -> bool:
        encoder = self.encoder
        return isinstance(encoder, OnnxEncoder) and encoder.widths.get(STATES) == len(self.head.weights)

    def with_token_logits(self, documents: Texts) -> tuple[DocumentRows, list[np.ndarray]]:
        """Also return, from the same pass, about what each token of each text adds to its logits."""
        assert isinstance(self.encoder, OnnxEncoder)
        framing, head = self.encoder.framing, self.head
        passages = head.passages(self.encoder, documents.texts)
        features, by_passage = self.encoder.run_with_states(passages.items, self._logits_lost_without_each_token)
        shares = passages.shares(features @ head.weights + head.bias, head.neutral)
        by_text: list[list[np.ndarray]] = [[] for _ in documents.texts]
        for owner, share, logits in zip(passages.owners, shares, by_passage, strict=True):
            of_the_text = logits[len(framing.before) : len(logits) - len(framing.after)]
            by_text[owner].append((self.scale * share * of_the_text).astype(np.float32))
        return self._rows(documents, passages, features), [np.vstack(own) for own in by_text]

    def _logits_lost_without_each_token(self, states_BTF: np.ndarray) -> np.ndarray:
        """Suppose that the features are the mean of the states, and that the other tokens' states would not change."""
        layers_BTLH = states_BTF.reshape(*states_BTF.shape[:2], len(DEPTHS), -1)
        sums_B1LH = layers_BTLH.sum(axis=1, keepdims=True)
        lost_BTLH = _evened(sums_B1LH) - _evened(sums_B1LH - layers_BTLH)
        return lost_BTLH.reshape(states_BTF.shape) @ self.head.weights.astype(np.float32)

    def _rows(self, documents: Texts, passages: Passages[np.ndarray], features: np.ndarray) -> DocumentRows:
        framing = self.encoder.framing
        tokens = np.bincount(passages.owners, [len(sample) for sample in passages.items], len(documents.texts))
        has_no_token = tokens == len(framing.before) + len(framing.after)
        blank = has_no_token | np.array([not text.strip() for text in documents.texts], bool)
        logits = self.scale * self.head.logits(passages, features)
        return DocumentRows(self.name, documents.ids, logits, blank, passages.mean(features))

    def save(self, folder: Path) -> dict[str, Any]:
        self.encoder.save(folder)
        self.head.save(folder)
        return {"scale": self.scale}


class Cloze(Sentences):
    """Its encoder is a masked model, whose features are what it makes of a template's blanks."""

    name = "cloze"

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoder.run(self.encoder.framing.windows(texts).items)


def _evened(states: np.ndarray) -> np.ndarray:
    """Scale each state so that its mean square is 1, as a layer's features are."""
    return states / np.sqrt((states**2).mean(axis=-1, keepdims=True) + 1e-12)
