"""The part ``dv``: logistic regression over document vectors."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifier.vectors import Vectors
from nbmlm_fairseq.corpus.lessons import FOR_WEIGHTS
from nbmlm_fairseq.files import new_folder
from nbmlm_fairseq.parts.base import DensePart, FitContext, PartPlan
from nbmlm_fairseq.parts.examples import Examples, Fold
from nbmlm_fairseq.tokens.copies import originals
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.privacy import without_private_ngrams
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors.model import SETTINGS_FILE, VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.training import (
    SMALL_RUN,
    LabelledWords,
    announce_compiling_the_kernel,
    default_epochs,
    default_threads,
    keep_probabilities,
    naive_bayes_scores,
    prepare_from_words,
    train_model,
)

log = logging.getLogger(__name__)

ORDER = 3
_ENOUGH_EPOCHS = 20  # for the table of a fold, which serves only the tuning
_TRAINING_SHARE = 0.6  # of the time that a table has under a budget; the rest goes to inference and the heads

# What the work takes on one core. These serve only for the estimate that is shown.
_CHARACTERS_A_WORD = 5
_NGRAMS_A_WORD = 2.3
_KEPT_SHARE = 0.5  # of those, by sub-sampling
_SECONDS_A_POSITIVE = 4e-7
_SECONDS_A_TABLE = 0.1
_SECONDS_A_WORD = 2e-6  # to count its n-grams for a table and make their rows small, or to infer from them
_SECONDS_A_DOCUMENT = 3e-4  # in each fold: to infer its vector, and to fit on that
_SECONDS_A_LOGIT = 6e-6  # in each fold, for one document and one class


def plan(context: FitContext) -> PartPlan:
    return PartPlan(build, seconds=announce_compiling_the_kernel() + _estimated_seconds(context), budget_share=0.3)


def _estimated_seconds(context: FitContext) -> float:
    examples, settings, folds = context.examples, context.settings, len(context.folds)
    labelled_words = sum(map(len, examples.labelled.texts)) / _CHARACTERS_A_WORD
    words = labelled_words + sum(map(len, examples.texts_without_labels)) / _CHARACTERS_A_WORD
    occurrences = 1 + round(_NGRAMS_A_WORD * words)
    positives = _KEPT_SHARE * occurrences
    seconds = 0.0
    for is_main in [True] if folds == 1 else [True, *[False] * folds]:
        in_the_run = positives * _epochs(context, positives, default_epochs(occurrences), is_main)
        training = _SECONDS_A_POSITIVE * in_the_run / (settings.threads or default_threads(in_the_run))
        seconds += training + _SECONDS_A_TABLE + _SECONDS_A_WORD * words
    a_document = _SECONDS_A_DOCUMENT + _SECONDS_A_LOGIT * len(examples.classes)
    return seconds + (folds + 1) * (a_document * len(examples.labels) + _SECONDS_A_WORD * labelled_words)


def _epochs(context: FitContext, positives: float, usual: int, is_main: bool) -> int:
    """Return the epochs of a table with so many ``positives`` in each, for which a trainer would take the ``usual``."""
    if is_main:
        return context.settings.epochs or usual
    # On a small corpus a fold gets enough epochs. On a large one, the folds share them out.
    enough = context.settings.epochs or min(usual, _ENOUGH_EPOCHS)
    return int(np.clip(round(SMALL_RUN / positives), math.ceil(enough / len(context.folds)), enough))


def build(context: FitContext) -> VectorPart:
    if context.settings.epochs and not context.settings.minutes:  # auto's usual minutes yield to what the user asks
        context = replace(context, deadline=None)
    settings = VectorSettings(subsampling=context.settings.subsampling, seed=int(context.settings.seed))
    return VectorPart(context, settings, context.stages.folder / "vectors")


class VectorPart(DensePart):
    """Trains the main table, which the model keeps, and under cross-validation one more table for each fold.

    A fold needs its own because sub-sampling uses labels, and must not see the held-out ones. ``kept_in`` is a folder
    that keeps the main table over an interruption.
    """

    name = "dv"

    def __init__(self, context: FitContext, settings: VectorSettings, kept_in: Path | None = None) -> None:
        examples = context.examples
        super().__init__(context)
        self._settings = settings
        self._guessed_vectors: dict[Fold, tuple[np.ndarray, np.ndarray]] = {}  # with their labels
        self._cross_validating = len(context.folds) > 1
        # The labelled texts come first, so a row number of a fold is a row number here too.
        self._words = Ragged.concatenate([examples.words, examples.indexer.encode(examples.texts_without_labels)])
        # A fold's table gets one share of a budget, and the main table as many as all folds together.
        self._shares_left = 2 * len(context.folds) if self._cross_validating else 1
        if kept_in and kept_in.exists():
            log.info("Using the vectors that were trained before the interruption")
            self.main = VectorModel.load(kept_in, context.settings.threads)
        else:
            self.main = self._train(examples.everything if self._cross_validating else context.folds[0], is_main=True)
            if kept_in:
                with new_folder(kept_in, False, SETTINGS_FILE) as folder:
                    self.main.save(folder)
        self._items = self.main.vocabulary.encode_words(examples.words, examples.indexer.words)

    def fitted(self, weights: np.ndarray, bias: np.ndarray) -> Vectors:
        return Vectors(self._final_model, weights, bias)

    def vectors(self, fold: Fold) -> np.ndarray:
        """Infer the vectors of all labelled texts, with a table that has seen no label of ``fold.held``."""
        if not len(fold.held):
            model, items = self._final_model, self._items
        elif not self._cross_validating:
            model, items = self._small, self._items
        else:
            model = self._train(fold, is_main=False).made_small()
            items = model.vocabulary.transform(self.context.examples.words)
        if self.context.guesses:  # a fold's table is not kept
            words, labels = self._guessed(fold)
            items_of_guessed = model.vocabulary.encode_words(words, self.context.examples.indexer.words)
            self._guessed_vectors[fold] = model.embed_items(items_of_guessed), labels
        return model.embed_items(items)

    def to_learn_from(self, fold: Fold) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        vectors, labels, weights = super().to_learn_from(fold)
        if not self.context.guesses:
            return vectors, labels, weights
        more_vectors, more_labels = self._guessed_vectors[fold]
        more_weights = np.ones(len(more_labels))
        return np.vstack([vectors, more_vectors]), np.append(labels, more_labels), np.append(weights, more_weights)

    def _guessed(self, fold: Fold) -> LabelledWords:
        """Return the unlabelled texts that larger models are surest of, if they learn from ``fold.fit``."""
        assert self.context.guesses
        rows, labels = self.context.guesses.surest(fold.fit)
        return LabelledWords(self._words.take(len(self.context.examples.labels) + rows), labels)

    @cached_property
    def _originals(self) -> np.ndarray:
        return originals(self._words, self.context.examples.indexer.words)

    @cached_property
    def _small(self) -> VectorModel:
        """The main table as it is saved. The heads learn from its vectors, so that they suit those of new texts."""
        return self.main.made_small()

    @cached_property
    def _final_model(self) -> VectorModel:
        """The main table, with the sub-sampling weights of all labels."""
        examples = self.context.examples
        size = len(self.main.vocabulary)
        items, labels = self._items, examples.labels
        if examples.lessons or self.context.guesses:
            words, labels = self._for_subsampling(examples.everything)
            items = self.main.vocabulary.encode_words(words, examples.indexer.words)
        scores = partial(naive_bayes_scores, items, labels, size)
        return self._small.with_keep(keep_probabilities(size, self._settings, scores))

    def _train(self, fold: Fold, is_main: bool) -> VectorModel:
        examples = self.context.examples
        folds = len(self.context.folds)
        threads = self.context.settings.threads
        rows = _rows_to_train_on(examples, fold)
        words = self._words.take(rows)
        vocabulary = NgramVocabulary.build(words, examples.indexer.words, ORDER)
        vocabulary = without_private_ngrams(vocabulary, words, self._originals[rows])
        trainer = prepare_from_words(
            words,
            vocabulary,
            self._settings,
            self._for_subsampling(fold),
            epochs=self.context.settings.epochs,
            threads=threads,
            quiet=not is_main,
        )
        trainer.epochs = _epochs(self.context, trainer.positives, trainer.epochs, is_main)
        if is_main and self._cross_validating:
            log.info(
                "Training vectors %d times: for the final model, then for each of %d folds. The folds together take "
                "up to %d times as long as the final model",
                folds + 1,
                folds,
                folds,
            )
        seconds = self._take_time(shares=folds if is_main else 1)
        return train_model(vocabulary, trainer, threads, seconds, quiet=not is_main)

    def _for_subsampling(self, fold: Fold) -> LabelledWords:
        """Return the texts of ``fold.fit`` that have true labels, and those that a teacher labelled for the weights."""
        examples = self.context.examples
        rows = examples.true_rows(fold.fit)
        words, labels = examples.words.take(rows), examples.labels[rows]
        lessons = examples.lessons
        if lessons and FOR_WEIGHTS in lessons.uses:
            taught = examples.indexer.encode([examples.unlabeled[row] for row in lessons.rows])
            words, labels = Ragged.concatenate([words, taught]), np.append(labels, lessons.labels)
        if self.context.guesses:
            guessed_words, guessed_labels = self._guessed(fold)
            words, labels = Ragged.concatenate([words, guessed_words]), np.append(labels, guessed_labels)
        return LabelledWords(words, labels)

    def _take_time(self, shares: int) -> float | None:
        """Return the seconds for which the next table may train, or None where there is no budget."""
        if self.context.deadline is None:
            return None
        seconds = (self.context.deadline - time.monotonic()) * shares / self._shares_left
        self._shares_left -= shares
        return _TRAINING_SHARE * seconds


def _rows_to_train_on(examples: Examples, fold: Fold) -> np.ndarray:
    """Return the rows that --adapt-on names, among the labelled texts followed by those without labels."""
    rows = [len(examples.labels) + np.arange(len(examples.texts_without_labels))]
    if "train" in examples.adapt_on:
        rows.append(examples.true_rows(fold.fit))
    if "valid" in examples.adapt_on:
        rows.append(fold.held)
    chosen = np.sort(np.concatenate(rows))
    return chosen if len(chosen) else fold.fit  # with --adapt-on valid alone, the last fit holds nothing out
