"""Scores of one run, and tests between runs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

METRICS = ("accuracy", "macro-f1")
_Z_95 = NormalDist().inv_cdf(0.975)
_ROUNDING_ERROR = 1e-12


class Figures(ABC):
    """How well one run did. ``support``, ``recall``, ``precision`` and ``f1`` have one entry a class."""

    @property
    @abstractmethod
    def n(self) -> int:
        """The number of documents."""

    @property
    @abstractmethod
    def accuracy(self) -> float:
        """The share of the documents whose answer is wholly right."""

    @property
    @abstractmethod
    def support(self) -> np.ndarray:
        """The number of gold documents of each class."""

    @property
    @abstractmethod
    def _times_predicted(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def _times_right(self) -> np.ndarray: ...

    @property
    def recall(self) -> np.ndarray:
        return self._times_right / np.maximum(self.support, 1)

    @property
    def precision(self) -> np.ndarray:
        return self._times_right / np.maximum(self._times_predicted, 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self._times_right / np.maximum(self.support + self._times_predicted, 1)

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that occur in the gold labels or in the predictions, as in scikit-learn."""
        occurs = (self.support > 0) | (self._times_predicted > 0)
        return float(self.f1[occurs].mean()) if occurs.any() else 0.0

    @property
    def micro_f1(self) -> float:
        """The F1 of all classes' counts together."""
        return 2 * int(self._times_right.sum()) / max(int(self.support.sum() + self._times_predicted.sum()), 1)

    def by(self, metric: str) -> float:
        """Return the score that one of ``METRICS`` names."""
        return self.accuracy if metric == "accuracy" else self.macro_f1

    def summary(self) -> dict[str, Any]:
        """Return the scores as a saved model records them. A class with no documents has no recall."""
        recall = [value if count else None for value, count in zip(self.recall.tolist(), self.support, strict=True)]
        return {"n": self.n, "accuracy": self.accuracy, "macro_f1": self.macro_f1, "recall": recall}

    def accuracy_interval(self) -> tuple[float, float]:
        """Return Wilson's 95% interval of the accuracy."""
        prior = _Z_95**2  # as if so many more documents were half right
        centre = (self.accuracy * self.n + prior / 2) / (self.n + prior)
        margin = _Z_95 * math.sqrt(self.accuracy * (1 - self.accuracy) * self.n + prior / 4) / (self.n + prior)
        return max(centre - margin, 0.0), min(centre + margin, 1.0)


@dataclass(frozen=True, eq=False)
class Scores(Figures):
    """The figures where each document has one class."""

    confusion: np.ndarray  # counts of documents, with a row for each gold class and a column for each predicted one

    @classmethod
    def of(cls, gold: np.ndarray, predicted: np.ndarray, classes: int) -> Scores:
        """Score the predicted class indices against the gold ones."""
        cells = gold.astype(np.int64) * classes + predicted  # each document's place in the flattened matrix
        return cls(np.bincount(cells, minlength=classes**2).reshape(classes, classes))

    @property
    def n(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return int(self.confusion.trace()) / self.n

    @property
    def support(self) -> np.ndarray:
        return self.confusion.sum(axis=1)

    @property
    def _times_predicted(self) -> np.ndarray:
        return self.confusion.sum(axis=0)

    @property
    def _times_right(self) -> np.ndarray:
        return self.confusion.diagonal()


@dataclass(frozen=True, eq=False)
class MultiLabelScores(Figures):
    """The figures where a document may have several labels. Both matrices are boolean, documents x labels."""

    gold: np.ndarray
    predicted: np.ndarray

    def summary(self) -> dict[str, Any]:
        return {**super().summary(), "micro_f1": self.micro_f1}

    @property
    def n(self) -> int:
        return len(self.gold)

    @property
    def accuracy(self) -> float:
        return float((self.gold == self.predicted).all(axis=1).mean())

    @property
    def support(self) -> np.ndarray:
        return self.gold.sum(axis=0)

    @property
    def _times_predicted(self) -> np.ndarray:
        return self.predicted.sum(axis=0)

    @property
    def _times_right(self) -> np.ndarray:
        return (self.gold & self.predicted).sum(axis=0)


def median_run(runs: Sequence[Figures], metric: str = "accuracy") -> int:
    """Return the index of the run with the median score.

    Of an even number of runs, it is the one just above the median, as in the NB-MLM paper.
    """
    worst_first = sorted(range(len(runs)), key=lambda index: runs[index].by(metric))
    return worst_first[len(runs) // 2]


def mcnemar(right: np.ndarray, other_right: np.ndarray) -> tuple[int, int, float]:
    """Run McNemar's exact test on two runs, each given as a mask of the documents that it gets right.

    Return how many only the first gets right, how many only the second gets right, and the two-sided p-value.
    """
    from scipy.stats import binom

    only_first = int((right & ~other_right).sum())
    only_second = int((~right & other_right).sum())
    one_tail = float(binom.cdf(min(only_first, only_second), only_first + only_second, 0.5))
    return only_first, only_second, min(1.0, 2 * one_tail)


def stars(p: float) -> str:
    """Mark a p-value with two stars below 0.01, and with one below 0.05."""
    if p < 0.01:
        return "**"
    return "*" if p < 0.05 else ""


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """Return the mean and the sample standard deviation. The deviation of a single value is given as zero."""
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else 0.0
    return float(np.mean(values)), deviation


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Return Student's 95% interval of the mean, or None where the values are all alike, or there is only one.

    A few runs can agree by chance. That is no evidence that runs do not vary, as an interval of no width would claim.
    """
    from scipy.stats import t

    mean, deviation = mean_and_deviation(values)
    if deviation < _ROUNDING_ERROR:
        return None
    half_width = float(t.ppf(0.975, len(values) - 1)) * deviation / len(values) ** 0.5
    return mean - half_width, mean + half_width
