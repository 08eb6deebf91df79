"""What probabilities say about single documents: which to leave to a person, to check, or to label next."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.corpus.labels import is_multi_label

_LEAST_ANSWERED = 20  # documents; an accuracy on fewer says nothing
_VARIED = 500  # so many texts are ordered for variety, and the rest by their doubt alone


class Coverage(NamedTuple):
    """What comes of answering only at or above a confidence. Each field is a number, or an array for a whole curve."""

    threshold: Any
    answered: Any  # a share of the documents
    accuracy: Any  # on those


def coverage_curve(probabilities: np.ndarray, labels: np.ndarray) -> Coverage:
    """Return a point for each distinct confidence, from the highest down."""
    confidences = probabilities.max(axis=1)
    surest_first = np.argsort(-confidences, kind="stable")
    confidences = confidences[surest_first]
    counts = np.arange(1, len(labels) + 1)
    accuracies = np.cumsum((probabilities.argmax(axis=1) == labels)[surest_first]) / counts
    is_last_of_its_value = np.append(confidences[1:] < confidences[:-1], True)
    points = is_last_of_its_value & (counts >= min(_LEAST_ANSWERED, len(labels)))
    return Coverage(confidences[points], counts[points] / len(labels), accuracies[points])


def threshold_for(curve: Coverage, accuracy: float) -> Coverage | None:
    """Return the point that answers most while it reaches that accuracy, or None if none does."""
    reaching = np.flatnonzero(curve.accuracy >= accuracy)
    return Coverage(*(float(values[reaching[-1]]) for values in curve)) if len(reaching) else None


def likeliest_wrong_first(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Order documents by the probability that a model which never saw their labels gives to those labels."""
    if is_multi_label(labels):  # the least likely of a document's marks counts, be it a one or a zero
        return np.argsort(np.where(labels, probabilities, 1 - probabilities).min(axis=1), kind="stable")
    return np.argsort(probabilities[np.arange(len(labels)), labels], kind="stable")


def _doubts(probabilities: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """Return how close a text's two likeliest classes are, or how close any of its labels is to its threshold."""
    if thresholds is not None:
        room = np.where(probabilities < thresholds, thresholds, 1 - thresholds)  # on that side of the threshold
        return 1 - (np.abs(probabilities - thresholds) / room).min(axis=1)
    second, best = np.sort(probabilities, axis=1)[:, -2:].T
    return 1 - (best - second)


def most_useful_first(probabilities: np.ndarray, unit_rows: Any, thresholds: np.ndarray | None = None) -> np.ndarray:
    """Order unlabelled texts so that the first are both unsure and unlike each other.

    ``unit_rows`` are their features, of length 1, dense or sparse. Each text that is chosen lowers the worth of those
    that resemble it.
    """
    doubts = _doubts(probabilities, thresholds)
    resemblance = np.zeros(len(doubts))  # to the most similar text that has been chosen
    is_left = np.ones(len(doubts), bool)
    chosen = []
    for _ in range(min(_VARIED, len(doubts))):
        row = int(np.where(is_left, doubts * (1 - resemblance), -np.inf).argmax())
        chosen.append(row)
        is_left[row] = False
        own = unit_rows[[row]].toarray()[0] if sparse.issparse(unit_rows) else unit_rows[row]
        resemblance = np.maximum(resemblance, unit_rows @ own)
    rest = np.flatnonzero(is_left)
    return np.concatenate([np.array(chosen, int), rest[np.argsort(-doubts[rest], kind="stable")]])
