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
    keep_probabilities,
    naive_bayes_scores,
    prepare_from_words,
    train_model,
)

log = logging.getLogger(__name__)

ORDER = 3
_ENOUGH_EPOCHS = 20  # more gain little on dev, so only the main table gets them, and only where they are cheap
_TRAINING_SHARE = 0.6  # of the time that a table has under a budget; the rest goes to inference and the heads

# What dv and bon take on two cores. These serve only for the estimate that is shown.
_LEAST_SECONDS = 3
_SECONDS_A_CHARACTER = 1e-5


def plan(context: FitContext) -> PartPlan:
    examples = context.examples
    characters = sum(map(len, examples.labelled.texts)) + sum(map(len, examples.texts_without_labels))
    return PartPlan(build, seconds=_LEAST_SECONDS + _SECONDS_A_CHARACTER * characters, budget_share=0.3)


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
        return Vectors(self._final_model.made_small(), weights, bias)

    def vectors(self, fold: Fold) -> np.ndarray:
        """Infer the vectors of all labelled texts, with a table that has seen no label of ``fold.held``."""
        if not len(fold.held):
            return self._final_model.embed_items(self._items)
        if not self._cross_validating:
            return self.main.embed_items(self._items)
        model = self._train(fold, is_main=False)
        return model.embed_items(model.vocabulary.transform(self.context.examples.words))

    @cached_property
    def _originals(self) -> np.ndarray:
        return originals(self._words, self.context.examples.indexer.words)

    @cached_property
    def _final_model(self) -> VectorModel:
        """The main table, with the sub-sampling weights of all labels."""
        examples = self.context.examples
        size = len(self.main.vocabulary)
        items, labels = self._items, examples.labels
        if examples.lessons:
            words, labels = self._for_subsampling(examples.everything)
            items = self.main.vocabulary.encode_words(words, examples.indexer.words)
        scores = partial(naive_bayes_scores, items, labels, size)
        return self.main.with_keep(keep_probabilities(size, self._settings, scores))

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
        cheap_epochs = round(SMALL_RUN / trainer.positives)
        if not self.context.settings.epochs:
            trainer.epochs = min(trainer.epochs, max(_ENOUGH_EPOCHS, cheap_epochs) if is_main else _ENOUGH_EPOCHS)
        if not is_main:
            # On a small corpus a fold gets all those epochs. On a large one, the folds share them out.
            trainer.epochs = int(np.clip(cheap_epochs, math.ceil(trainer.epochs / folds), trainer.epochs))
        elif self._cross_validating:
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
