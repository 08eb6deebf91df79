"""Chooses the texts that the encoder reads in a fit, where it has no time for all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.classifiers.examples import Fold

_LEAST_TEXTS = 200  # are read whatever the budget, as a head from fewer would be of no use


@dataclass(frozen=True, eq=False)
class Selection:
    read: np.ndarray  # row numbers of labelled documents, in rising order
    folds: Sequence[Fold]  # the fit's own, narrowed to those rows


def select(labels: np.ndarray, folds: Sequence[Fold], affordable: float, seed: int) -> Selection:
    """Select about ``affordable`` of the labelled documents at random, or all if there are no more.

    With a dev split, up to half are from that, and the head learns from the others.
    """
    count = max(_LEAST_TEXTS, 4 * (labels.max() + 1), int(min(affordable, len(labels))))
    if count >= len(labels):
        return Selection(np.arange(len(labels)), folds)
    generator = np.random.default_rng(seed)
    if len(folds) > 1:
        read = np.sort(in_stratified_order(np.arange(len(labels)), labels, generator)[:count])
    else:
        held = generator.permutation(folds[0].held)[: count // 2]
        read = np.union1d(held, in_stratified_order(folds[0].fit, labels, generator)[: count - len(held)])
    narrowed = [Fold(np.intersect1d(fold.fit, read), np.intersect1d(fold.held, read)) for fold in folds]
    return Selection(read, [fold for fold in narrowed if len(fold.held)])


def in_stratified_order(rows: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shuffle the rows so that every class comes once, and after that in proportion to its size."""
    rows = generator.permutation(rows)
    share_of_class_before = np.empty(len(rows))
    for label in np.unique(labels[rows]):
        members = labels[rows] == label
        share_of_class_before[members] = np.arange(members.sum()) / members.sum()
    return rows[np.argsort(share_of_class_before, kind="stable")]
