"""Logistic regression as the block of a part whose features are dense vectors."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbmlm_fairseq.classifiers.examples import Fold
from nbmlm_fairseq.classifiers.linear import C_GRID, heads
from nbmlm_fairseq.classifiers.part import Choice, FitContext

_GRID = C_GRID[2:]  # from 0.1 up; dev sets do not ask for less


def held_out_logits(context: FitContext, vectors: np.ndarray, fold: Fold) -> Iterator[np.ndarray]:
    """Yield the logits of ``fold.held`` for each value of C. ``vectors`` has a row for every labelled document."""
    labels, weights = context.examples.labels[fold.fit], context.weights[fold.fit]
    for head in heads(vectors[fold.fit], labels, weights, _GRID):
        yield vectors[fold.held] @ head.weights + head.bias


def final_head(
    context: FitContext, vectors: np.ndarray, choice: Choice, joint_weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit on all labels, and return the weights and the bias for which ``vectors @ weights + bias`` are the logits."""
    head = next(heads(vectors, context.examples.labels, context.weights, [_GRID[choice.step]]))
    weights = choice.scale * head.weights.astype(np.float64)
    if joint_weights is not None:
        weights += joint_weights
    return weights, choice.scale * head.bias
