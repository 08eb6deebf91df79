"""Document vectors as a part of a classifier."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifiers.blocks import Block, Choice, Features, Trials
from nbmlm_fairseq.classifiers.examples import Examples, Fold, Texts
from nbmlm_fairseq.classifiers.linear import C_GRID, heads, widened
from nbmlm_fairseq.files import new_folder
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors.model import SETTINGS_FILE, VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import announce_memory
from nbmlm_fairseq.vectors.training import SMALL_RUN, Trainer
from nbmlm_fairseq.weights.scores import SUBSAMPLING, importance

log = logging.getLogger(__name__)

ORDER = 3
_GRID = C_GRID[2:]  # no dev set tried wanted less


@dataclass(frozen=True, eq=False)
class Vectors:
    model: VectorModel
    weights: np.ndarray  # dimensions x classes
    bias: np.ndarray

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self.model.embed(texts)

    def __call__(self, documents: Texts) -> Block:
        vectors = self.embed(documents.texts)
        return Block("dv", documents.ids, vectors @ self.weights + self.bias, ~np.asarray(vectors.any(axis=1)))

    def save(self, folder: Path) -> dict[str, Any]:
        self.model.save(folder)
        np.savez(folder / "head.npz", weights=self.weights, bias=self.bias)
        return {}

    @classmethod
    def load(cls, folder: Path, entry: dict[str, Any]) -> Vectors:
        with np.load(folder / "head.npz") as arrays:
            return cls(VectorModel.load(folder), **arrays)


class VectorPart:
    """Sub-sampling uses labels, so each fold trains a table of its own, without its held-out ones.

    ``stage`` is a folder that keeps the main table over an interruption. ``deadline`` is on ``time.monotonic``'s clock.
    """

    joint_c = 1.0

    def __init__(
        self,
        examples: Examples,
        folds: Sequence[Fold],
        weights: np.ndarray,
        settings: VectorSettings,
        threads: int,
        stage: Path | None = None,
        deadline: float | None = None,
        epochs: int = 0,
    ) -> None:
        self._examples, self._weights, self._settings, self._threads = examples, weights, settings, threads
        self._words = Ragged.concatenate([examples.words, examples.indexer.encode(examples.extra)])
        self._folds, self._deadline, self._epochs = folds, deadline, epochs
        self._tables_left = 1 if len(folds) == 1 else 2 * len(folds)  # in time, the main one counts as all folds
        self._features: dict[Fold, Features] = {}
        if stage and stage.exists():
            log.info("Using the vectors that were trained before the interruption")
            self.main = VectorModel.load(stage, threads)
        else:
            self.main = self._train(folds[0] if len(folds) == 1 else examples.everything, main=True)
            if stage:
                with new_folder(stage, False, SETTINGS_FILE) as folder:
                    self.main.save(folder)
        self._items = self.main.vocabulary.encode_words(examples.words, examples.indexer.words)
        self.blocks: Mapping[str, Trials] = {"dv": self._trials}

    def _train(self, fold: Fold, main: bool) -> VectorModel:
        examples, settings = self._examples, self._settings
        adapted = [
            rows
            for rows, split in zip((fold.fit, fold.held), ("train", "valid"), strict=True)
            if split in examples.adapt_on
        ]
        if not sum(map(len, adapted)) and not examples.extra:  # --adapt-on valid, and nothing is held out
            adapted = [fold.fit]
        texts = self._words.take(np.sort(np.concatenate([*adapted, np.arange(len(examples.labels), len(self._words))])))
        vocabulary = NgramVocabulary.build(texts, examples.indexer.words, ORDER)
        items = vocabulary.transform(texts)
        keep = self._keep(vocabulary.transform(examples.words.take(fold.fit)), fold.fit, len(vocabulary))
        trainer = Trainer(items, keep, settings, self._epochs, self._threads)
        if main:
            announce_memory(items, len(vocabulary), settings.dimensions)
            if len(self._folds) > 1:
                log.info("After this table, each fold trains one: together, one to five times as long")
        else:  # on a large corpus, all folds together get the epochs of the main table
            affordable = round(SMALL_RUN / trainer.positives)
            trainer.epochs = int(np.clip(affordable, -(-trainer.epochs // len(self._folds)), trainer.epochs))
        share = len(self._folds) if main else 1
        seconds = None if self._deadline is None else (self._deadline - time.monotonic()) * share / self._tables_left
        self._tables_left -= share
        # What is left of the time goes to inference and the heads.
        return VectorModel.train(vocabulary, trainer, self._threads, seconds and 0.6 * seconds, quiet=not main)

    def _keep(self, items: Ragged, rows: np.ndarray, size: int) -> np.ndarray:
        scores = None
        if self._settings.subsampling == "nb":
            scores = importance(items, self._examples.labels[rows], size, SUBSAMPLING).scores
        return self._settings.keep_probabilities(scores, size)

    @cached_property
    def _final(self) -> VectorModel:
        """The main table, with the sub-sampling weights of all labels."""
        rows = self._examples.everything.fit
        return self.main.with_keep(self._keep(self._items, rows, len(self.main.vocabulary)))

    def features(self, fold: Fold) -> Features:
        if fold not in self._features:
            if len(self._folds) > 1 and len(fold.held):
                model = self._train(fold, main=False)
                vectors = model.embed_items(model.vocabulary.transform(self._examples.words))
            else:
                vectors = (self.main if len(fold.held) else self._final).embed_items(self._items)
            self._features[fold] = Features.dense(Block("dv", self._examples.labelled.ids, vectors), fold.fit)
        return self._features[fold]

    def _trials(self, fold: Fold) -> Iterator[np.ndarray]:
        vectors = self.features(fold).raw.values
        for head in heads(vectors[fold.fit], self._examples.labels[fold.fit], self._weights[fold.fit], _GRID):
            yield vectors[fold.held] @ head.weights + head.bias

    def finish(self, choices: Mapping[str, Choice], joint: np.ndarray | None = None) -> Vectors:
        choice, vectors = choices["dv"], self.features(self._examples.everything).raw.values
        head = next(heads(vectors, self._examples.labels, self._weights, [_GRID[choice.step]]))
        weights = choice.scale * head.weights.astype(np.float64) + (0 if joint is None else widened(joint))
        return Vectors(self._final, weights, choice.scale * head.bias)
