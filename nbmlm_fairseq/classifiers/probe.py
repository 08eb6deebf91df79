"""Measures how good some document vectors are, by the dev score of a linear head on them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nbmlm_fairseq.classifiers.linear import fit_head
from nbmlm_fairseq.tokens.ragged import Ragged

Labelled = tuple[Ragged, np.ndarray]
MOST = 50_000  # training documents; more would make a probe slow, and hardly better


def probe(embed: Callable[[Ragged], np.ndarray], train: Labelled, dev: Labelled) -> tuple[float, int, int]:
    """Return the summed log loss on dev, the number of right answers, and the number of dev documents."""
    items, labels = train
    dev_items, dev_labels = dev
    if len(labels) > MOST:
        drawn = np.random.default_rng(0).choice(len(labels), MOST, replace=False)
        _, first_of_each_class = np.unique(labels, return_index=True)
        rows = np.union1d(drawn, first_of_each_class)
        items, labels = items.take(rows), labels[rows]
    dev_vectors = embed(dev_items)
    head = fit_head(embed(items), labels, dev_vectors, dev_labels)
    correct = int((head.predict(dev_vectors) == dev_labels).sum())
    return head.loss(dev_vectors, dev_labels) * len(dev_labels), correct, len(dev_labels)
