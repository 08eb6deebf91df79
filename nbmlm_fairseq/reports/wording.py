"""Which words and pairs of words go with which class, by their counts in the labelled texts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from nbmlm_fairseq.linear.bags import presence
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary

_ORDER = 2
_SMOOTHING = 0.5
_LARGE_CORPUS = 100_000  # words; from here up, an n-gram that occurs only once is left out


class Wording:
    def __init__(self, examples: Examples) -> None:
        min_count = 1 if len(examples.words.ids) < _LARGE_CORPUS else 2
        self._labels = examples.labels
        self._kind = examples.kind
        self._class_count = len(examples.classes)
        self._class_sizes = examples.class_sizes
        self._vocabulary = NgramVocabulary.build(examples.words, examples.indexer.words, _ORDER, min_count)
        self._x = presence(self._vocabulary.transform(examples.words), len(self._vocabulary))
        self._counts = self._counts_of(np.arange(len(self._labels)))
        self._documents = np.asarray(self._x.sum(axis=0)).ravel()

    def typical_ngrams(self, label: int, count: int) -> list[str]:
        """Return the n-grams that speak most surely for a class: by their log odds ratio over its standard error."""
        row = self._counts[[label]]
        inside = row.data + _SMOOTHING
        outside = self._documents[row.indices] - row.data + _SMOOTHING
        members = int(self._class_sizes[label])
        inside_without = members - row.data + _SMOOTHING
        outside_without = len(self._labels) - members - outside + 2 * _SMOOTHING
        log_odds = np.log(inside / inside_without) - np.log(outside / outside_without)
        sureness = log_odds / np.sqrt(1 / inside + 1 / inside_without + 1 / outside + 1 / outside_without)
        best = [place for place in np.argsort(-sureness, kind="stable")[:count] if sureness[place] > 0]
        return [" ".join(self._vocabulary.words_of(row.indices[place])) for place in best]

    def leanings(self, row: int, predicted: int) -> dict[str, float]:
        """Return how far each word of a labelled document leans to the class ``predicted``, and away from its label.

        That is the log ratio of the word's rates in the two classes, counted without this document.
        """
        label = self._labels[row]
        ngrams = self._x[[row]].indices
        words = ngrams[ngrams < RESERVED + len(self._vocabulary.words)]
        in_predicted = self._counts[[predicted]][:, words].toarray()[0]
        in_label = self._counts[[label]][:, words].toarray()[0] - 1
        sizes = self._class_sizes
        overall_rates = (self._documents[words] - 1 + _SMOOTHING) / len(self._labels)
        pull = 1 / overall_rates  # a word that is too rare to tell stays near its overall rate
        ratios = np.log((in_predicted + 1) / (sizes[predicted] + pull) / ((in_label + 1) / (sizes[label] - 1 + pull)))
        return {self._vocabulary.words_of(word)[0]: float(ratio) for word, ratio in zip(words, ratios, strict=True)}

    def naive_bayes(self, fit_rows: np.ndarray, held_rows: np.ndarray) -> np.ndarray:
        """Return the classes that Naive Bayes predicts for some labelled documents, after learning from others."""
        counts = self._counts_of(fit_rows)
        is_known = np.asarray(counts.sum(axis=0)).ravel() > 0
        totals = np.asarray(counts.sum(axis=1)).ravel() + _SMOOTHING * is_known.sum()
        above_unseen = (counts / _SMOOTHING).log1p()  # this way the weights stay sparse
        held = self._x[held_rows]
        logits = (held @ above_unseen.T).toarray() + np.outer(held @ is_known, np.log(_SMOOTHING / (totals + 1e-9)))
        sizes = np.bincount(self._labels[fit_rows], minlength=self._class_count)
        return (logits + np.log(sizes + 1e-9)).argmax(axis=1)

    def unit_rows(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """Return the TF-IDF rows of other texts."""
        rarity = np.log((1 + len(self._labels)) / (1 + self._documents)) + 1
        return normalize(presence(self._vocabulary.encode(texts), len(self._vocabulary)).multiply(rarity).tocsr())

    def _counts_of(self, rows: np.ndarray) -> sparse.csr_matrix:
        """Return, as classes x n-grams, how many of those documents hold each n-gram."""
        return sparse.csr_matrix(self._kind.marks(self._labels[rows]).T).astype(float) @ self._x[rows]
