"""Measures how good some document vectors are, by the dev score of a linear head on them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nbmlm_fairseq.classifiers.linear import fit_head
from nbmlm_fairseq.corpus.labels import is_multi_label
from nbmlm_fairseq.tokens.ragged import Ragged

Labelled = tuple[Ragged, np.ndarray]
MOST = 50_000  # training documents; more would make a probe slow, and hardly better


def probe(embed: Callable[[Ragged], np.ndarray], train: Labelled, dev: Labelled) -> tuple[float, int, int]:
    """Return the summed log loss on dev, the number of right answers, and the number of dev documents."""
    items, labels = train
    dev_items, dev_labels = dev
    if len(labels) > MOST:
        drawn = np.random.default_rng(0).choice(len(labels), MOST, replace=False)
        if is_multi_label(labels):
            first_of_each_class = labels.argmax(axis=0)
        else:
            _, first_of_each_class = np.unique(labels, return_index=True)
        rows = np.union1d(drawn, first_of_each_class)
        items, labels = items.take(rows), labels[rows]
    dev_vectors = embed(dev_items)
    head = fit_head(embed(items), labels, dev_vectors, dev_labels)
    is_right = head.predict(dev_vectors) == dev_labels
    correct = int(is_right.reshape(len(dev_labels), -1).all(axis=1).sum())  # of several labels, all must be right
    return head.loss(dev_vectors, dev_labels) * len(dev_labels), correct, len(dev_labels)
