"""The held-out documents: how some logits score on them, and which weighted sum of several does best."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from nbmlm_fairseq.evaluation.kinds import LabelKind, document_losses
from nbmlm_fairseq.evaluation.metrics import Figures
from nbmlm_fairseq.parts.examples import Examples

_TOO_FEW = 30  # held-out documents; with fewer, and no prior to lean on, the models are simply averaged
_WEAK_PULL = 0.25
_STRONG_PULL = 10.0
_STRONG_BIAS_PULL = 30.0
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

    @classmethod
    def firm(cls, scales: list[float]) -> Prior:
        """Return a pull from which only clear evidence moves the mix far."""
        return cls(np.array(scales), np.full(len(scales), _STRONG_PULL), _STRONG_BIAS_PULL)


class _MixLoss:
    """The log loss of a mix plus the pulls of its prior, as a function of one vector: the scales, then the bias."""

    def __init__(
        self, kind: LabelKind, stacked: np.ndarray, marks: np.ndarray, weights: np.ndarray, prior: Prior
    ) -> None:
        self._models, _, classes = stacked.shape
        self._stacked = np.ascontiguousarray(stacked.transpose(0, 2, 1), np.float32)
        self._kind = kind
        self._targets = np.ascontiguousarray(marks.T, np.float32)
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
        errors, losses = self._kind.probabilities_and_losses(self._logits(x), self._targets)
        errors -= self._targets
        errors *= self._weights
        moved = x - self.start
        gradient = np.concatenate([np.tensordot(self._stacked, errors, 2), errors.sum(axis=1)])
        loss = (self._weights * losses).sum(dtype=np.float64) + self._pulls * moved @ moved
        return float(loss), gradient + 2 * self._pulls * moved

    def _curvatures(self) -> np.ndarray:
        """Return the second derivatives at the start."""
        probabilities, _ = self._kind.probabilities_and_losses(self._logits(self.start), self._targets)
        of_scales = [self._kind.curvatures_along(logits, probabilities) @ self._weights for logits in self._stacked]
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
        self._kind = examples.kind
        self._all_labels = examples.labels
        self._all_weights = weights

    def fit_mix(self, stacked: np.ndarray, prior: Prior | None = None) -> tuple[Mix, float]:
        """Return the mix with the least log loss, which also calibrates the probabilities, and that loss."""
        # Dev says nothing of a class that it lacks. If that class were left in, its bias would sink.
        marks = self._kind.marks(self.labels)
        present = np.flatnonzero(marks.any(axis=0))
        if not len(present):  # no label applies to any of them
            present = np.arange(self._class_count)
        weights = self._weights
        tunes_bias = len(present) <= _MOST_CLASSES_FOR_BIAS
        if not tunes_bias:  # the scales alone need few documents, and each costs a logit for every class
            step = math.ceil(len(marks) / _ENOUGH_FOR_SCALES)
            stacked, marks, weights = stacked[:, ::step], marks[::step], weights[::step]
        is_tuned = prior is not None or len(marks) >= _TOO_FEW
        loss = _MixLoss(
            self._kind, stacked[..., present], marks[:, present], weights, prior or Prior.even(len(stacked))
        )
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
        if self._metric != "macro-f1" or not self._kind.exclusive or len(self.rows) < _TOO_FEW:
            return mix
        # Balanced weights aim at the mean recall. Macro-F1 peaks somewhere between that and the true prior.
        undoing_weights = np.log(np.bincount(self._all_labels) / np.bincount(self._all_labels, self._all_weights))
        candidates = (Mix(mix.scales, mix.bias + share * undoing_weights) for share in np.linspace(0, 1, 5))
        return max(candidates, key=lambda candidate: self.value(candidate.logits(stacked)))

    def scores(self, logits: np.ndarray) -> Figures:
        return self._kind.tuned(logits, self.labels).scores(self.labels, self._kind.probabilities(logits))

    def log_loss(self, logits: np.ndarray) -> float:
        """Return the mean loss of a document, with the documents' weights."""
        return float(np.average(document_losses(self._kind, logits, self.labels), weights=self._weights))

    def value(self, logits: np.ndarray) -> float:
        """Return the score by the user's metric."""
        return self.scores(logits).by(self._metric)
