"""The one set-up of vector training, which serves the fairseq task, the part ``dv`` and ``DocumentVectorizer``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import announce_memory
from nbmlm_fairseq.vectors.training import Trainer
from nbmlm_fairseq.weights.scores import SUBSAMPLING, importance

ScoreSource = Callable[[], np.ndarray]  # gives each n-gram's Naive Bayes importance; called only under sub-sampling


class LabelledWords(NamedTuple):
    """The texts from which sub-sampling learns, as word ids, and their class indices."""

    words: Ragged
    labels: np.ndarray


def prepare_trainer(
    items: Ragged,
    size: int,
    settings: VectorSettings,
    scores: ScoreSource | None,
    *,
    epochs: int | None = None,
    threads: int = 0,
    backend: type[Trainer] = Trainer,
    quiet: bool = False,
) -> Trainer:
    """Return a trainer for ``items``, whose ids are those of ``size`` n-grams.

    Unless it is ``quiet``, it first says how much memory the tables will take, and refuses what cannot fit.
    """
    if not quiet:
        announce_memory(items, size, settings.dimensions)
    return backend(items, keep_probabilities(size, settings, scores), settings, epochs, threads)


def prepare_from_words(
    words: Ragged,
    vocabulary: NgramVocabulary,
    settings: VectorSettings,
    labelled: LabelledWords | None,
    *,
    epochs: int | None = None,
    threads: int = 0,
    quiet: bool = False,
) -> Trainer:
    """Return a trainer for texts in memory, given as the word ids from which ``vocabulary`` was built."""
    size = len(vocabulary)
    scores = None
    if labelled is not None:
        scores = partial(naive_bayes_scores, vocabulary.transform(labelled.words), labelled.labels, size)
    items = vocabulary.transform(words)
    return prepare_trainer(items, size, settings, scores, epochs=epochs, threads=threads, quiet=quiet)


def naive_bayes_scores(items: Ragged, labels: np.ndarray, size: int) -> np.ndarray:
    """Return the importance of each of ``size`` n-grams, under the Naive Bayes settings of DV-ngrams-cosine."""
    return importance(items, labels, size, SUBSAMPLING).scores


def keep_probabilities(size: int, settings: VectorSettings, scores: ScoreSource | None) -> np.ndarray:
    """Return each n-gram's probability of being trained on. It is 1 without sub-sampling, and without labels."""
    if scores is None or settings.subsampling == "none":
        return settings.keep_probabilities(None, size)
    return settings.keep_probabilities(scores(), size)
