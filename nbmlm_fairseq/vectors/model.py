"""Trained n-gram vectors, with all that it takes to embed new texts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class VectorModel:
    vocabulary: NgramVocabulary
    ngrams: np.ndarray
    keep: np.ndarray
    settings: VectorSettings
    threads: int = 0

    @classmethod
    def train(cls, vocabulary: NgramVocabulary, trainer: Trainer, threads: int = 0) -> VectorModel:
        """The steps that fairseq's loop takes, without it."""
        settings, keep = trainer.settings, trainer.corpus.keep
        tables = Tables.zeros(trainer.documents, len(keep), settings.dimensions).randomize(settings)
        with progress("Training vectors", "steps", trainer.epochs * trainer.parts) as bar:
            for epoch in range(trainer.epochs):
                for part in range(trainer.parts):
                    trainer.step(tables, epoch, part)
                    bar.update()
        return cls(vocabulary, tables.ngrams, keep, settings, threads)

    @cached_property
    def embed_items(self) -> Embedder:
        return Embedder(self.ngrams, self.vocabulary.counts, self.keep, self.settings, self.threads)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = np.empty((len(texts), self.settings.dimensions), np.float32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = slice(start, start + _TEXTS_AT_ONCE)
            vectors[rows] = self.embed_items(self.vocabulary.encode(texts[rows]))
        return vectors

    def __getstate__(self) -> dict[str, Any]:
        """scikit-learn copies fitted estimators. The embedder's view of the table would be a second table."""
        return {name: value for name, value in vars(self).items() if name != "embed_items"}
