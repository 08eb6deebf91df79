"""Finds the weighted sum of several models' logits that does best on held-out documents."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from nbmlm_fairseq.classifiers.examples import Examples
from nbmlm_fairseq.evaluation.metrics import Scores

_TOO_FEW = 30  # held-out documents; with fewer, and no prior to lean on, the models are simply averaged
_WEAK_PULL = 0.25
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


class HeldOut:
    """Some labelled documents that were held out. Logits must come in the order of ``rows`` and ``ids``."""

    def __init__(self, examples: Examples, rows: np.ndarray, weights: np.ndarray, metric: str) -> None:
        self.rows = rows
        self.ids = [examples.labelled.ids[row] for row in rows]
        self.labels = examples.labels[rows]
        self._weights = weights[rows]
        self._metric = metric
        self._class_count = len(examples.classes)
        # Adding this to the logits undoes the class weights. It is zero where there are none.
        self._log_prior = np.log(np.bincount(examples.labels) / np.bincount(examples.labels, weights))

    def fit_mix(self, stacked: np.ndarray, prior: Prior | None = None) -> tuple[Mix, float]:
        """Return the mix with the least log loss, which also calibrates the probabilities, and that loss."""
        # Dev says nothing of a class that it lacks. If that class were left in, its bias would sink.
        present, labels = np.unique(self.labels, return_inverse=True)
        weights = self._weights
        tunes_bias = len(present) <= _MOST_CLASSES_FOR_BIAS
        if not tunes_bias:  # the scales alone need few documents, and each costs a logit for every class
            step = math.ceil(len(labels) / _ENOUGH_FOR_SCALES)
            stacked, labels, weights = stacked[:, ::step], labels[::step], weights[::step]
        stacked = stacked[..., present]
        models = len(stacked)
        rows = np.arange(len(labels))
        is_tuned = prior is not None or len(rows) >= _TOO_FEW
        prior = prior or Prior.even(models)
        start = np.concatenate([prior.scales, np.zeros(len(present))])  # the scales, then the bias
        pulls = np.concatenate([prior.scale_pulls, np.full(len(present), prior.bias_pull)])

        def loss_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(Mix(x[:models], x[models:]).logits(stacked), axis=1)
            errors = np.exp(log_p)
            errors[rows, labels] -= 1
            errors *= weights[:, None]
            moved = x - start
            loss = -weights @ log_p[rows, labels] + pulls * moved @ moved
            gradient = np.concatenate([np.tensordot(stacked, errors, 2), errors.sum(axis=0)])
            return loss, gradient + 2 * pulls * moved

        x = start
        if is_tuned:
            bias_bounds = (None, None) if tunes_bias else (0, 0)
            bounds = [(0, None)] * models + [bias_bounds] * len(present)
            x = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
        bias = np.zeros(self._class_count)
        bias[present] = x[models:]
        return Mix(x[:models], bias), loss_and_gradient(x)[0]

    def shifted_for_metric(self, mix: Mix, stacked: np.ndarray) -> Mix:
        """Return the mix with the bias that suits the metric. Only macro-F1 asks for a change."""
        if self._metric != "macro-f1" or len(self.rows) < _TOO_FEW:
            return mix
        # Balanced weights aim at the mean recall. Macro-F1 peaks somewhere between that and the true prior.
        candidates = (Mix(mix.scales, mix.bias + share * self._log_prior) for share in np.linspace(0, 1, 5))
        return max(candidates, key=lambda candidate: self.value(candidate.logits(stacked)))

    def scores(self, logits: np.ndarray) -> Scores:
        return Scores.of(self.labels, logits.argmax(axis=1), self._class_count)

    def log_loss(self, logits: np.ndarray) -> float:
        """Return the mean loss of a document, with the documents' weights."""
        log_p = log_softmax(logits, axis=1)[np.arange(len(self.labels)), self.labels]
        return -float(np.average(log_p, weights=self._weights))

    def value(self, logits: np.ndarray) -> float:
        """Return the score by the user's metric."""
        return self.scores(logits).by(self._metric)
