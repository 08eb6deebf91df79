"""What a part is given, and what it must offer. docs/architecture.md walks through an example."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier.rows import DocumentRows, FittedPart
from nbmlm_fairseq.corpus.lessons import surest_of_each_class
from nbmlm_fairseq.evaluation.kinds import softmax
from nbmlm_fairseq.linear.dense import C_GRID, centre_and_length, heads
from nbmlm_fairseq.parts.examples import Examples, Fold
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.parts.stages import Stages

_DENSE_GRID = C_GRID[2:]  # from 0.1 up; dev sets do not ask for less

# A block is one model whose logits the tuning may scale and add to the others'. Given a fold, it learns from
# ``fold.fit`` and yields the logits of ``fold.held``: once for each value of C, from the strongest regularisation to
# the weakest. C may stand for any one setting. The tuning stops asking as soon as the held-out loss fails to improve.
# The logits have a column for each class, also of two, and must be about the size of log-probabilities.
Block = Callable[[Fold], Iterator[np.ndarray]]


@dataclass(frozen=True, eq=False)
class Guesses:
    """Logits for some unlabelled texts. They are made anew for each fold, so no held-out label reaches its student."""

    rows: np.ndarray  # among ``Examples.texts_without_labels``
    logits: Callable[[np.ndarray], np.ndarray]  # given the labelled rows that may be learned from

    def surest(self, labelled_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the texts that are surest to be of each class, and their labels."""
        probabilities = softmax(self.logits(labelled_rows))
        kept = surest_of_each_class(probabilities)
        return self.rows[kept], probabilities[kept].argmax(axis=1)


@dataclass(frozen=True, eq=False)
class FitContext:
    """All that a part may learn from. It has no test label."""

    examples: Examples
    folds: Sequence[Fold]  # one dev split, or those of cross-validation
    weights: np.ndarray  # each labelled document's weight in a loss
    settings: FitSettings
    stages: Stages
    deadline: float | None = None  # when the part should be done, on the clock of ``time.monotonic``
    guesses: Guesses | None = None  # of larger models than these parts have
    readings: Mapping[str, Any] = field(default_factory=dict)  # by part, an encoder that has been opened for it
    built: Mapping[str, Part] = field(default_factory=dict)  # the parts of its round that were built before it


@dataclass(frozen=True)
class Choice:
    """What the tuning chose for a block."""

    step: int  # which of its values of C, counted from 0
    scale: float  # what its logits are multiplied by


@dataclass(frozen=True, eq=False)
class Features:
    """A part's features of every labelled document, for the joint fit."""

    raw: DocumentRows
    # A row of factors for each feature, with which the centred rows have a mean length of 1. There is one column, or
    # for sparse features there may be one for each scored class.
    scaling: np.ndarray
    centre: np.ndarray | None = None  # sparse features are not centred

    @classmethod
    def dense(cls, raw: DocumentRows, fit_rows: np.ndarray) -> Features:
        """Wrap dense vectors, taking their centre and length from ``fit_rows`` alone."""
        centre, length = centre_and_length(raw.values[fit_rows])
        return cls(raw, np.full((len(centre), 1), 1 / length, np.float32), centre)


class Part(ABC):
    """A part while it is being tuned. Its constructor makes the features."""

    blocks: Mapping[str, Block]  # by a name that no other part gives to a block
    joint_c: float | None = None  # where the search for its C in the joint fit starts, if it has ``features`` for that
    is_worth_sparing = False  # a slow part sets this where it is too slow to read every new text

    def __init__(self, context: FitContext) -> None:
        self.context = context
        self.folds = context.folds  # a slow part narrows them to the documents that it has time for
        self.facts: dict[str, object] = {}  # for model.json

    def features(self, fold: Fold) -> Features:
        """Return the features of all labelled documents, made without the labels of ``fold.held``."""
        raise NotImplementedError

    def guesses(self) -> Guesses | None:
        """Return what the part makes of unlabelled texts, if it learns from such guesses."""
        return None

    def taught_by(self, guesses: Guesses) -> Part:
        """Return a part that has ``guesses`` as it would be if it learned from those instead."""
        raise NotImplementedError

    def challenger(self, choices: Mapping[str, Choice]) -> Part | None:
        """Return another version of a slow part, if there is one to try. The held-out documents choose between them."""
        return None

    @abstractmethod
    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> FittedPart:
        """Fit on all labels, with the C and the scale that were chosen for each block.

        ``joint_weights`` is this part's share of the joint fit, with a row for each feature and a column for each
        class. Unless it is None, the fitted part must add ``raw_features @ joint_weights`` to its logits.
        """


class DensePart(Part):
    """A part that is a logistic regression over a vector for each text."""

    name: str
    joint_c = 1.0

    def __init__(self, context: FitContext) -> None:
        super().__init__(context)
        self.blocks = {self.name: self._held_out_logits}
        self._features: dict[Fold, Features] = {}

    @abstractmethod
    def vectors(self, fold: Fold) -> np.ndarray:
        """Return a row for every labelled document, made without the labels of ``fold.held``."""

    @abstractmethod
    def fitted(self, weights: np.ndarray, bias: np.ndarray) -> FittedPart:
        """Return the fitted part, whose logits are ``vectors @ weights + bias``."""

    def to_learn_from(self, fold: Fold) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the vectors, the labels and the weights that a head is fitted on."""
        context, rows = self.context, fold.fit
        return self.features(fold).raw.values[rows], context.examples.labels[rows], context.weights[rows]

    def features(self, fold: Fold) -> Features:
        if fold not in self._features:
            rows = DocumentRows(self.name, self.context.examples.labelled.ids, self.vectors(fold))
            self._features[fold] = Features.dense(rows, fold.fit)
        return self._features[fold]

    def finish(self, choices: Mapping[str, Choice], joint_weights: np.ndarray | None = None) -> FittedPart:
        choice = choices[self.name]
        (head,) = heads(*self.to_learn_from(self.context.examples.everything), [_DENSE_GRID[choice.step]])
        weights = choice.scale * head.weights
        return self.fitted(weights if joint_weights is None else weights + joint_weights, choice.scale * head.bias)

    def _held_out_logits(self, fold: Fold) -> Iterator[np.ndarray]:
        vectors = self.features(fold).raw.values
        for head in heads(*self.to_learn_from(fold), _DENSE_GRID):
            yield head.logits(vectors[fold.held])


@dataclass(frozen=True)
class PartPlan:
    """What a part says before any part starts. It should refuse by then whatever it can tell will fail."""

    build: Callable[[FitContext], Part]
    purpose: str = ""  # what auto tells the user of it
    seconds: float = 0.0  # about how long it will take
    budget_share: float = 0.0  # the parts before it must leave it this share of the time,
    enough_seconds: float = math.inf  # but no more than this
