"""DV-ngrams-cosine as a scikit-learn transformer."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nbmlm_fairseq.api.inputs import as_class_indices, as_texts
from nbmlm_fairseq.errors import check_whole_number
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.words import WordIndexer
from nbmlm_fairseq.vectors.model import VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import announce_memory
from nbmlm_fairseq.vectors.training import Trainer
from nbmlm_fairseq.weights.scores import SUBSAMPLING, importance


class DocumentVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns texts into document vectors, trained against their n-grams.

    Args:
        dimensions: The length of a vector.
        ngrams: The longest n-gram, in words.
        min_count: Rarer n-grams are left out. None follows the size of the corpus.
        epochs: None follows the size of the corpus.
        similarity: "cosine" or "dot".
        alpha: What multiplies the cosine.
        negatives: Negatives for each positive.
        subsampling: "nb" or "none". "nb" acts only if ``fit`` is given labels.
        n_a, n_b: An occurrence is kept with probability ``min(exp(importance / n_a) / n_b, 1)``.
        threads: 0 uses every core, except on a small corpus. Training repeats exactly on one thread alone.
        random_state: The seed.
    """

    def __init__(
        self,
        dimensions: int = VectorSettings.dimensions,
        *,
        ngrams: int = 3,
        min_count: int | None = None,
        epochs: int | None = None,
        similarity: str = VectorSettings.similarity,
        alpha: float = VectorSettings.alpha,
        negatives: int = VectorSettings.negatives,
        subsampling: str = VectorSettings.subsampling,
        n_a: float = VectorSettings.n_a,
        n_b: float = VectorSettings.n_b,
        threads: int = 0,
        random_state: int = VectorSettings.seed,
    ) -> None:
        self.dimensions, self.ngrams, self.min_count, self.epochs = dimensions, ngrams, min_count, epochs
        self.similarity, self.alpha, self.negatives = similarity, alpha, negatives
        self.subsampling, self.n_a, self.n_b = subsampling, n_a, n_b
        self.threads, self.random_state = threads, random_state

    def fit(self, X: Any, y: Any = None, unlabeled: Any = ()) -> DocumentVectorizer:
        """Trains on the texts ``X`` and ``unlabeled``. The labels ``y`` of ``X`` serve sub-sampling alone."""
        settings = self._settings()
        texts, more = as_texts(X, "X"), as_texts(() if unlabeled is None else unlabeled, "unlabeled")
        labels = as_class_indices(y, len(texts)) if y is not None and settings.subsampling == "nb" else None
        indexer = WordIndexer()
        words = indexer.encode(texts + more)
        vocabulary = NgramVocabulary.build(words, indexer.words, self.ngrams, self.min_count)
        items = vocabulary.transform(words)
        scores = None
        if labels is not None:
            scores = importance(items.take(np.arange(len(texts))), labels, len(vocabulary), SUBSAMPLING).scores
        keep = settings.keep_probabilities(scores, len(vocabulary))
        announce_memory(items, len(vocabulary), settings.dimensions)
        trainer = Trainer(items, keep, settings, self.epochs, self.threads)
        self._model = VectorModel.train(vocabulary, trainer, self.threads)
        self._n_features_out = settings.dimensions
        return self

    def transform(self, X: Any) -> np.ndarray:
        """One float32 row a text, inferred from that text alone. A text with no known n-gram gets zeros."""
        check_is_fitted(self)
        return self._model.embed(as_texts(X, "X"))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _settings(self) -> VectorSettings:
        for name, least in (("ngrams", 1), ("min_count", 1), ("epochs", 1), ("threads", 0), ("random_state", 0)):
            if getattr(self, name) is not None or name not in ("min_count", "epochs"):
                check_whole_number(name, getattr(self, name), least)
        shared = {name: getattr(self, name) for name in VectorSettings.__dataclass_fields__ if name != "seed"}
        return VectorSettings(**shared, seed=self.random_state)
