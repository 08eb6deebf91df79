"""Chooses the texts that the encoder reads in a fit, where it has no time for all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.classifiers.examples import Fold, held_rows

REFERRED_SHARE = 0.25  # on IMDB, this least sure share of the texts holds nearly all of the quick parts' mistakes
_LEAST_TEXTS = 200  # are read whatever the budget, as a head from fewer would be of no use


@dataclass(frozen=True, eq=False)
class Selection:
    """Row numbers of labelled documents, each array in rising order."""

    read: np.ndarray  # by the encoder
    scored: np.ndarray  # the held-out documents on which the whole classifier is scored
    folds: Sequence[Fold]  # they learn from the documents that are read, and hold out the referred ones of ``scored``
    below: float | None  # see Referral


def select(
    labels: np.ndarray, folds: Sequence[Fold], confidences: np.ndarray | None, affordable: float, seed: int
) -> Selection:
    """Select about ``affordable`` of the labelled documents, or all if there are no more.

    Up to half are held-out ones, on which the head is tuned, and the others are a sample for it to learn from.
    ``confidences`` are the quick parts', for ``held_rows(folds)``. Without quick parts, every text is referred.
    """
    held = held_rows(folds)
    count = max(_LEAST_TEXTS, 4 * (labels.max() + 1), int(min(affordable, len(labels))))
    if count >= len(labels):
        return Selection(np.arange(len(labels)), held, folds, None)

    generator = np.random.default_rng(seed)
    share = 1.0 if confidences is None else REFERRED_SHARE
    places = np.sort(generator.permutation(len(held))[: int(count / 2 / share)])
    scored = referred = held[places]
    below = None
    if confidences is not None:
        # One step above the quantile, so that something is referred even where all confidences are equal.
        below = float(np.nextafter(np.quantile(confidences[places], share), np.inf))
        referred = scored[confidences[places] < below][: count // 2 + 1]
        scored = np.setdiff1d(scored, np.setdiff1d(scored[confidences[places] < below], referred))

    learnable = np.unique(np.concatenate([fold.fit for fold in folds]))
    sample = _in_stratified_order(learnable, labels, generator)[: count - len(referred)]
    read = np.union1d(sample, referred)
    narrowed = [Fold(np.intersect1d(fold.fit, read), np.intersect1d(fold.held, referred)) for fold in folds]
    return Selection(read, scored, [fold for fold in narrowed if len(fold.held)], below)


def _in_stratified_order(rows: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shuffle the rows so that every class comes once, and after that in proportion to its size."""
    rows = generator.permutation(rows)
    share_of_class_before = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        members = labels[rows] == label
        share_of_class_before[members] = np.arange(members.sum()) / members.sum()
    return rows[np.argsort(share_of_class_before, kind="stable")]
