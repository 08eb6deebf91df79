"""The two kinds of label. A fit decides between them once, and then asks this object for all that differs.

Labels come in the two forms that ``corpus/labels.py`` describes. The letters after a name give its shape: the loss
takes C classes by D documents, over which numpy sums quickly. All else has a row for each document.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nbmlm_fairseq.corpus.labels import is_multi_label, marked_names
from nbmlm_fairseq.evaluation.metrics import MultiLabelScores, Scores
from nbmlm_fairseq.evaluation.thresholds import USUAL, best_thresholds, tally_of

_LEAST_LOGIT = -60  # below the best; smaller probabilities are slow to compute with


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities along the last axis. SciPy has this too, but predicting does without SciPy."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))  # in this form it cannot overflow


@dataclass(frozen=True, eq=False)
class OneLabel:
    """A text has one of the classes. Its probabilities are a softmax, and the highest wins."""

    count: int
    exclusive: ClassVar[bool] = True  # one class rules out the others
    thresholds: ClassVar[None] = None

    def marks(self, labels: np.ndarray) -> np.ndarray:
        """Return a boolean matrix, with a column for each class."""
        return labels[:, None] == np.arange(self.count)

    def members(self, labels: np.ndarray) -> np.ndarray:
        """Return the marks of the classes that are scored against the rest. Of two classes, the second is enough."""
        return labels[:, None] == (np.array([1]) if self.count == 2 else np.arange(self.count))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Return the stratum of each document, for drawing a sample in which every class occurs."""
        return labels

    def named(self, labels: np.ndarray, names: list[str]) -> list[Any]:
        return [names[index] for index in labels.tolist()]

    def probabilities_and_losses(self, logits_CD: np.ndarray, targets_CD: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities, and each document's log loss. The logits are overwritten."""
        logits_CD -= logits_CD.max(axis=0)
        true_logits = np.einsum("cd,cd->d", logits_CD, targets_CD)
        probabilities = np.exp(np.maximum(logits_CD, _LEAST_LOGIT, out=logits_CD), out=logits_CD)
        sums = probabilities.sum(axis=0)
        probabilities /= sums
        return probabilities, np.log(sums) - true_logits

    def curvatures_along(self, direction_CD: np.ndarray, probabilities_CD: np.ndarray) -> np.ndarray:
        """Return the second derivative of each document's loss, as its logits move in that direction."""
        deviations = direction_CD - (probabilities_CD * direction_CD).sum(axis=0)
        return (probabilities_CD * deviations**2).sum(axis=0)

    def first_bias(self, targets: np.ndarray) -> np.ndarray:
        """Return the bias from which a regression starts."""
        return np.zeros(self.count)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits)

    def tuned(self, logits: np.ndarray, labels: np.ndarray) -> OneLabel:
        """Return the kind whose decisions suit these held-out documents."""
        return self

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)

    def scores(self, labels: np.ndarray, probabilities: np.ndarray) -> Scores:
        return Scores.of(labels, self.chosen(probabilities), self.count)

    def confidences(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.max(axis=1)

    def doubts(self, probabilities: np.ndarray) -> np.ndarray:
        """Return how close each text's two likeliest classes are."""
        second, best = np.sort(probabilities, axis=1)[:, -2:].T
        return 1 - (best - second)

    def likelihoods(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability of each document's given label."""
        return probabilities[np.arange(len(labels)), labels]

    def toward_the_best(self, logits: np.ndarray) -> np.ndarray:
        """Return, for one text, the gradient of its best class's log odds. Rivals count by how likely they are."""
        best = logits.argmax()
        return np.insert(-softmax(np.delete(logits, best)), best, 1.0)


@dataclass(frozen=True, eq=False)
class SeveralLabels:
    """A text has any number of labels. Each has a sigmoid and a threshold of its own. The methods are as above."""

    thresholds: np.ndarray
    exclusive: ClassVar[bool] = False

    @property
    def count(self) -> int:
        return len(self.thresholds)

    def marks(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def members(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A document goes with its rarest label, or with those that have none."""
        sizes = np.where(labels, labels.sum(axis=0), len(labels) + 1)
        return np.where(labels.any(axis=1), sizes.argmin(axis=1), self.count)

    def named(self, labels: np.ndarray, names: list[str]) -> list[Any]:
        return [marked_names(marks, names) for marks in labels]

    def probabilities_and_losses(self, logits_CD: np.ndarray, targets_CD: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        np.clip(logits_CD, _LEAST_LOGIT, -_LEAST_LOGIT, out=logits_CD)
        odds = np.exp(logits_CD)
        return odds / (1 + odds), (np.log1p(odds) - logits_CD * targets_CD).sum(axis=0)

    def curvatures_along(self, direction_CD: np.ndarray, probabilities_CD: np.ndarray) -> np.ndarray:
        return (probabilities_CD * (1 - probabilities_CD) * direction_CD**2).sum(axis=0)

    def first_bias(self, targets: np.ndarray) -> np.ndarray:
        """Most labels are rare, so starting from their log odds spares many steps."""
        positives = targets.sum(axis=0)
        return np.log((positives + 0.5) / (len(targets) - positives + 0.5))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits)

    def tuned(self, logits: np.ndarray, labels: np.ndarray) -> SeveralLabels:
        return SeveralLabels(best_thresholds(tally_of(sigmoid(logits), labels)))

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= self.thresholds

    def scores(self, labels: np.ndarray, probabilities: np.ndarray) -> MultiLabelScores:
        return MultiLabelScores(labels, self.chosen(probabilities))

    def confidences(self, probabilities: np.ndarray) -> np.ndarray:
        """The least sure of a text's decisions counts."""
        return self.likelihoods(self.chosen(probabilities), probabilities)

    def doubts(self, probabilities: np.ndarray) -> np.ndarray:
        """Return how close any of a text's labels is to its threshold."""
        room = np.where(probabilities < self.thresholds, self.thresholds, 1 - self.thresholds)  # on that side of it
        return 1 - (np.abs(probabilities - self.thresholds) / room).min(axis=1)

    def likelihoods(self, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The least likely of a document's marks counts, be it a one or a zero."""
        return np.where(labels, probabilities, 1 - probabilities).min(axis=1)

    def toward_the_best(self, logits: np.ndarray) -> np.ndarray:
        return np.eye(self.count)[logits.argmax()]


LabelKind = OneLabel | SeveralLabels


def kind_of(labels: np.ndarray) -> LabelKind:
    """Return the kind of some training labels, among which every class occurs."""
    return SeveralLabels(np.full(labels.shape[1], USUAL)) if is_multi_label(labels) else OneLabel(int(labels.max()) + 1)


def document_losses(kind: LabelKind, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return kind.probabilities_and_losses(logits.T.astype(np.float64), kind.marks(labels).T.astype(np.float64))[1]
