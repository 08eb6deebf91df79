"""Where a text may have several labels, each is given from a probability of its own: its threshold.

Thresholds are chosen from a *tally*, which counts documents as ``[label, whether they have it, step of probability]``.
Tallies can be added, so fine-tuning builds one batch by batch.
"""

from __future__ import annotations

import numpy as np

STEPS = 200  # a threshold is a multiple of 1 / STEPS
USUAL = 0.5  # for a label of which dev says too little


def tally_of(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Both have a row for each document and a column for each label."""
    labels = truth.shape[1]
    steps = np.minimum((probabilities * STEPS).astype(np.int64), STEPS - 1)
    cells = (2 * np.arange(labels) + truth) * STEPS + steps
    return np.bincount(cells.ravel(), minlength=labels * 2 * STEPS).reshape(labels, 2, STEPS)


def best_thresholds(tally: np.ndarray) -> np.ndarray:
    """Return for each label a threshold that gives a high F1 on new documents.

    For calibrated probabilities the best one is half the best F1 (Lipton, Elkan and Naryanaswamy, 2014). That is far
    less noisy than the place of the best F1 itself. So of the thresholds that come within a standard error of the best
    F1, the nearest to its half is taken.

    A label that has not been learned would get a threshold near zero, and be given to many texts. So it keeps the
    usual one, unless its best F1 is clearly above that of giving it to all.
    """
    thresholds = np.arange(STEPS) / STEPS
    f1 = _f1_by_step(tally)
    best = f1.max(axis=1, keepdims=True)
    positives = tally[:, 1].sum(axis=1, keepdims=True)
    standard_error = np.sqrt(best * (1 - best) / np.maximum(positives, 1))
    distances = np.where(f1 >= best - standard_error, np.abs(thresholds - best / 2), np.inf)
    is_learned = (best - standard_error)[:, 0] > f1[:, 0]
    return np.where(is_learned, thresholds[distances.argmin(axis=1)], USUAL)


def macro_f1_at(thresholds: np.ndarray, tally: np.ndarray) -> float:
    """Return the mean F1 of the labels that some document has."""
    steps = np.rint(thresholds * STEPS).astype(int)
    f1 = _f1_by_step(tally)[np.arange(len(tally)), steps]
    occurs = tally[:, 1].any(axis=1)
    return float(f1[occurs].mean()) if occurs.any() else 0.0


def _f1_by_step(tally: np.ndarray) -> np.ndarray:
    at_or_above = np.cumsum(tally[..., ::-1], axis=-1)[..., ::-1]
    wrongly_given, rightly_given = at_or_above[:, 0], at_or_above[:, 1]
    positives = rightly_given[:, :1]
    return 2 * rightly_given / np.maximum(positives + rightly_given + wrongly_given, 1)
