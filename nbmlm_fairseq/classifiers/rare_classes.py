"""Keeps a classifier from giving up a rare class for a sliver of accuracy. A fit does this unless a metric is named."""

from __future__ import annotations

import numpy as np

_ENOUGH_RECALL = 0.6
_MOST_SPOILED = 0.02  # the share of the held-out documents whose right answer may become wrong
_RARE_BELOW = 0.5  # of the largest class's size
_STEPS = 100


def shift_toward_rare_classes(logits: np.ndarray, labels: np.ndarray, class_sizes: np.ndarray) -> np.ndarray | None:
    """Return what to add to each class's logit, or None, given the logits and the labels of held-out documents.

    Rarer classes are favoured step by step, until each has enough recall or the price is too high. The last step would
    make all classes equally likely beforehand.
    """
    held_sizes = np.bincount(labels, minlength=len(class_sizes))
    is_rare = (class_sizes < _RARE_BELOW * class_sizes.max()) & (held_sizes > 0)

    def rare_recall(is_right: np.ndarray) -> float:
        recalls = np.bincount(labels, is_right, len(class_sizes))[is_rare] / held_sizes[is_rare]
        return float(np.minimum(recalls / _ENOUGH_RECALL, 1).sum())

    was_right = logits.argmax(axis=1) == labels
    first_recall = recall = rare_recall(was_right)
    best = None
    for shift in np.linspace(0, np.log(class_sizes.max() / class_sizes), _STEPS + 1)[1:]:
        if recall == is_rare.sum():  # each has enough
            break
        is_right = (logits + shift).argmax(axis=1) == labels
        if np.mean(was_right & ~is_right) > _MOST_SPOILED:
            break
        recall = rare_recall(is_right)
        if recall > first_recall:  # the last such step is taken, as a rare class has too few documents to pick by
            best = shift
    return best
