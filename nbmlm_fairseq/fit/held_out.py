"""Finds the weighted sum of several models' logits that does best on held-out documents."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from nbmlm_fairseq.classifiers.examples import Examples
from nbmlm_fairseq.classifiers.losses import LogLoss, document_losses
from nbmlm_fairseq.corpus.labels import class_sizes
from nbmlm_fairseq.evaluation.metrics import Figures, MultiLabelScores, Scores
from nbmlm_fairseq.evaluation.thresholds import best_thresholds, chosen_labels, tally_of

_TOO_FEW = 30  # held-out documents; with fewer, and no prior to lean on, the models are simply averaged
_WEAK_PULL = 0.25
_TOLERANCE = 1e-6  # the search ends when the loss falls by less than this share
_MOST_CLASSES_FOR_BIAS = 1000
_ENOUGH_FOR_SCALES = 1000  # documents


@dataclass(frozen=True, eq=False)
class Mix:
    """A weighted sum of logits, which are stacked as ``[model, document, class]``."""

    scales: np.ndarray  # one for each model
    bias: np.ndarray  # one for each class

    def logits(self, stacked: np.ndarray) -> np.ndarray:
        return np.tensordot(self.scales, stacked, 1) + self.bias

    def toward(self, other: Mix, share: float) -> Mix:
        return Mix((1 - share) * self.scales + share * other.scales, (1 - share) * self.bias + share * other.bias)


@dataclass(frozen=True, eq=False)
class Prior:
    """What a mix is expected to be. The loss gains a pull times the square of each departure from that."""

    scales: np.ndarray
    scale_pulls: np.ndarray
    bias_pull: float  # toward no bias

    @classmethod
    def even(cls, models: int) -> Prior:
        """Return a weak pull toward the models' plain average."""
        return cls(np.full(models, 1 / models), np.full(models, _WEAK_PULL), _WEAK_PULL)


class _MixLoss:
    """The log loss of a mix plus the pulls of its prior, as a function of one vector: the scales, then the bias."""

    def __init__(self, stacked: np.ndarray, labels: np.ndarray, weights: np.ndarray, prior: Prior) -> None:
        self._models, _, classes = stacked.shape
        self._stacked = np.ascontiguousarray(stacked.transpose(0, 2, 1), np.float32)
        self._loss = LogLoss(labels)
        self._weights = weights.astype(np.float32)
        self._pulls = np.concatenate([prior.scale_pulls, np.full(classes, prior.bias_pull)])
        self.start = np.concatenate([prior.scales, np.zeros(classes)])

    def minimum(self, bounds: list[tuple[int | None, int | None]]) -> np.ndarray:
        """Search in units along which the loss curves about alike, which takes far fewer steps."""
        units = self._curvatures() ** -0.5

        def in_units(position: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self.with_gradient(position * units)
            return loss, gradient * units

        options = {"ftol": _TOLERANCE}
        return units * minimize(in_units, self.start / units, jac=True, bounds=bounds, options=options).x

    def with_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        errors, losses = self._loss.errors_and_losses(self._logits(x))
        errors *= self._weights
        moved = x - self.start
        gradient = np.concatenate([np.tensordot(self._stacked, errors, 2), errors.sum(axis=1)])
        loss = (self._weights * losses).sum(dtype=np.float64) + self._pulls * moved @ moved
        return float(loss), gradient + 2 * self._pulls * moved

    def _curvatures(self) -> np.ndarray:
        """Return the second derivatives at the start."""
        probabilities, _ = self._loss.probabilities_and_losses(self._logits(self.start))
        of_scales = [self._loss.curvatures_along(logits, probabilities) @ self._weights for logits in self._stacked]
        return np.concatenate([of_scales, (probabilities * (1 - probabilities)) @ self._weights]) + 2 * self._pulls

    def _logits(self, x: np.ndarray) -> np.ndarray:
        scales, bias = np.split(x.astype(np.float32), [self._models])
        logits = np.tensordot(scales, self._stacked, 1)
        logits += bias[:, None]
        return logits


class HeldOut:
    """Some labelled documents that were held out. Logits must come in the order of ``rows`` and ``ids``."""

    def __init__(self, examples: Examples, rows: np.ndarray, weights: np.ndarray, metric: str) -> None:
        self.rows = rows
        self.ids = [examples.labelled.ids[row] for row in rows]
        self.labels = examples.labels[rows]
        self._weights = weights[rows]
        self._metric = metric
        self._class_count = len(examples.classes)
        self._multi_label = examples.multi_label
        if not self._multi_label:
            # Adding this to the logits undoes the class weights. It is zero where there are none.
            self._log_prior = np.log(np.bincount(examples.labels) / np.bincount(examples.labels, weights))

    def fit_mix(self, stacked: np.ndarray, prior: Prior | None = None) -> tuple[Mix, float]:
        """Return the mix with the least log loss, which also calibrates the probabilities, and that loss."""
        # Dev says nothing of a class that it lacks. If that class were left in, its bias would sink.
        present = np.flatnonzero(class_sizes(self.labels, self._class_count))
        if not len(present):  # no label applies to any of them
            present = np.arange(self._class_count)
        labels = self.labels[:, present] if self._multi_label else np.searchsorted(present, self.labels)
        weights = self._weights
        tunes_bias = len(present) <= _MOST_CLASSES_FOR_BIAS
        if not tunes_bias:  # the scales alone need few documents, and each costs a logit for every class
            step = math.ceil(len(labels) / _ENOUGH_FOR_SCALES)
            stacked, labels, weights = stacked[:, ::step], labels[::step], weights[::step]
        is_tuned = prior is not None or len(labels) >= _TOO_FEW
        loss = _MixLoss(stacked[..., present], labels, weights, prior or Prior.even(len(stacked)))
        models = len(stacked)
        x = loss.start
        if is_tuned:
            bias_bounds = (None, None) if tunes_bias else (0, 0)
            x = loss.minimum([(0, None)] * models + [bias_bounds] * len(present))
        bias = np.zeros(self._class_count)
        bias[present] = x[models:]
        return Mix(x[:models], bias), loss.with_gradient(x)[0]

    def shifted_for_metric(self, mix: Mix, stacked: np.ndarray) -> Mix:
        """Return the mix with the bias that suits the metric. Only macro-F1 over classes asks for a change."""
        if self._metric != "macro-f1" or self._multi_label or len(self.rows) < _TOO_FEW:
            return mix
        # Balanced weights aim at the mean recall. Macro-F1 peaks somewhere between that and the true prior.
        candidates = (Mix(mix.scales, mix.bias + share * self._log_prior) for share in np.linspace(0, 1, 5))
        return max(candidates, key=lambda candidate: self.value(candidate.logits(stacked)))

    def thresholds(self, logits: np.ndarray) -> np.ndarray | None:
        """Return the thresholds that these documents choose, or None where a text has one label."""
        return best_thresholds(tally_of(expit(logits), self.labels)) if self._multi_label else None

    def scores(self, logits: np.ndarray) -> Figures:
        if self._multi_label:
            return MultiLabelScores(self.labels, chosen_labels(expit(logits), self.thresholds(logits)))
        return Scores.of(self.labels, logits.argmax(axis=1), self._class_count)

    def log_loss(self, logits: np.ndarray) -> float:
        """Return the mean loss of a document, with the documents' weights."""
        return float(np.average(document_losses(logits, self.labels), weights=self._weights))

    def value(self, logits: np.ndarray) -> float:
        """Return the score by the user's metric."""
        return self.scores(logits).by(self._metric)
