"""DV-ngrams-cosine as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nbmlm_fairseq.api.inputs import (
    RandomState,
    as_class_indices,
    as_labels,
    as_seed,
    as_texts,
    text_columns_of,
    warn_of_minus_one,
)
from nbmlm_fairseq.api.pickling import SavedFormEstimator
from nbmlm_fairseq.errors import check_whole_number
from nbmlm_fairseq.tokens.copies import originals
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.privacy import without_private_ngrams
from nbmlm_fairseq.tokens.words import WordIndexer
from nbmlm_fairseq.vectors.model import VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.training import LabelledWords, prepare_from_words, train_model


class DocumentVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SavedFormEstimator):
    """Turns texts into document vectors, which are trained to be similar to the vectors of their own n-grams.

    To store a fitted vectorizer, pickle it.

    Args:
        dimensions: The length of a vector.
        ngrams: The longest n-gram, in words.
        min_count: N-grams that occur fewer times are left out. None chooses it by the size of the corpus.
        epochs: The passes over the texts. None chooses them by the size of the corpus.
        similarity: "cosine" or "dot".
        alpha: The factor by which the cosine is multiplied in the loss.
        negatives: The random n-grams that are drawn for each n-gram of a text.
        subsampling: "nb" trains mostly on the n-grams that matter for the labels, if ``fit`` is given any. "none"
            trains on all.
        n_a, n_b: Sub-sampling keeps an n-gram with the probability ``min(exp(importance / n_a) / n_b, 1)``.
        threads: The threads to train with. 0 uses every core, except on a small corpus. With 1, a fit repeats exactly.
        random_state: The seed. None, or a ``numpy.random.RandomState``, draws a new one for each fit.

    Example:
        >>> vectors = DocumentVectorizer().fit(texts, labels).transform(["A fine film."])
    """

    _fitted_attributes = ("_model", "_n_features_out")
    _text_columns: tuple[str, ...] = ()  # where it was fitted on a table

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
        random_state: RandomState = VectorSettings.seed,
    ) -> None:
        self.dimensions = dimensions
        self.ngrams = ngrams
        self.min_count = min_count
        self.epochs = epochs
        self.similarity = similarity
        self.alpha = alpha
        self.negatives = negatives
        self.subsampling = subsampling
        self.n_a = n_a
        self.n_b = n_b
        self.threads = threads
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, unlabeled: Any = ()) -> DocumentVectorizer:
        """Train the n-grams' vectors, and return the vectorizer.

        Args:
            X: The texts, as a list, an array, a column or a generator. Or a table of text columns, which are joined.
            y: A label for each text of ``X``. Only sub-sampling uses them.
            unlabeled: More texts to train on.
        """
        settings = self._checked_settings()
        self._text_columns = text_columns_of(X, y)
        texts = as_texts(X, "X", self._text_columns)
        more_texts = [] if unlabeled is None else as_texts(unlabeled, "unlabeled", self._text_columns)
        labels = None
        if y is not None and settings.subsampling == "nb":
            given = as_labels(y, len(texts))
            warn_of_minus_one(given)
            labels = as_class_indices(given, len(texts))

        indexer = WordIndexer()
        words = indexer.encode(texts + more_texts)
        vocabulary = NgramVocabulary.build(words, indexer.words, self.ngrams, self.min_count, "min_count")
        vocabulary = without_private_ngrams(vocabulary, words, originals(words, indexer.words))
        labelled = None if labels is None else LabelledWords(words.take(np.arange(len(texts))), labels)
        trainer = prepare_from_words(words, vocabulary, settings, labelled, epochs=self.epochs, threads=self.threads)
        self._adopt(train_model(vocabulary, trainer, self.threads))
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return the vectors of the texts ``X``. It takes the arguments of ``fit``."""
        X = list(X) if isinstance(X, Iterator) else X  # a generator gives its texts only once
        # Not through transform: under set_output it would number these rows afresh, and X's own index would be lost.
        return self.fit(X, y, **fit_params)._model.embed(as_texts(X, "X", self._text_columns))

    def transform(self, X: Any) -> np.ndarray:
        """Return a float32 row for each of the texts ``X``.

        A vector is inferred from its own text alone. A text with no known n-gram gets zeros.
        """
        check_is_fitted(self)
        return self._model.embed(as_texts(X, "X", self._text_columns))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # texts go in, and float32 comes out
        return tags

    def _checked_settings(self) -> VectorSettings:
        check_whole_number("ngrams", self.ngrams, 1)
        check_whole_number("threads", self.threads, 0)
        if self.min_count is not None:
            check_whole_number("min_count", self.min_count, 1)
        if self.epochs is not None:
            check_whole_number("epochs", self.epochs, 1)
        return VectorSettings(
            dimensions=self.dimensions,
            similarity=self.similarity,
            alpha=self.alpha,
            negatives=self.negatives,
            subsampling=self.subsampling,
            n_a=self.n_a,
            n_b=self.n_b,
            seed=as_seed(self.random_state),
        )

    def _adopt(self, model: VectorModel) -> None:
        self._model = model
        self._n_features_out = model.settings.dimensions  # for get_feature_names_out

    def _write_saved_form(self, folder: Path) -> None:
        folder.mkdir()
        self._model.save(folder)

    def _read_saved_form(self, folder: Path) -> None:
        self._adopt(VectorModel.load(folder, self.threads))
