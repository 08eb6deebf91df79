"""Scores of one run, and tests between runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

METRICS = ("accuracy", "macro-f1")


@dataclass(frozen=True, eq=False)
class Scores:
    confusion: np.ndarray  # gold class x predicted class

    @classmethod
    def of(cls, gold: np.ndarray, predicted: np.ndarray, classes: int) -> Scores:
        cells = gold.astype(np.int64) * classes + predicted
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
    def recall(self) -> np.ndarray:
        return self.confusion.diagonal() / np.maximum(self.support, 1)

    @property
    def precision(self) -> np.ndarray:
        return self.confusion.diagonal() / np.maximum(self.confusion.sum(axis=0), 1)

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.confusion.diagonal() / np.maximum(self.support + self.confusion.sum(axis=0), 1)

    @property
    def macro_f1(self) -> float:
        """Over the classes that are in the gold labels or the predictions, as in scikit-learn."""
        return float(self.f1[self.support + self.confusion.sum(axis=0) > 0].mean())

    def by(self, metric: str) -> float:
        return self.accuracy if metric == "accuracy" else self.macro_f1

    def accuracy_interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        from scipy.stats import binomtest

        low, high = binomtest(int(self.confusion.trace()), self.n).proportion_ci(method="wilson")
        return float(low), float(high)


def median_run(runs: Sequence[Scores]) -> int:
    """By accuracy. Of an even number, the one just above the median, as in the NB-MLM paper."""
    return sorted(range(len(runs)), key=lambda run: runs[run].accuracy)[len(runs) // 2]


def mcnemar(right: np.ndarray, other_right: np.ndarray) -> tuple[int, int, float]:
    """How many documents only the first and only the second gets right, and the exact two-sided p-value."""
    from scipy.stats import binom

    first, second = int((right & ~other_right).sum()), int((~right & other_right).sum())
    return first, second, min(1.0, 2 * float(binom.cdf(min(first, second), first + second, 0.5)))


def stars(p: float) -> str:
    return "**" if p < 0.01 else "*" if p < 0.05 else ""


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float]:
    """The sample deviation; of one value, zero."""
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's, at 95%."""
    from scipy.stats import t

    if len(values) < 2:
        return None
    mean, deviation = mean_and_deviation(values)
    half = float(t.ppf(0.975, len(values) - 1)) * deviation / len(values) ** 0.5
    return mean - half, mean + half
