"""Seeded draws of a dev split and of folds."""

from __future__ import annotations

import numpy as np

DEV_SHARE = 0.2
DEV_MOST = 10_000  # with the share, the papers' 5,000 for IMDB and 10,000 for Yelp


def draw_dev(labels: np.ndarray, digests: np.ndarray, seed: int) -> np.ndarray:
    """Marks a stratified dev split. Copies of a text stay on one side, and every class stays in train."""
    generator = np.random.default_rng(seed)
    _, first, text = np.unique(digests, return_index=True, return_inverse=True)
    copies = np.bincount(text)
    disputed = np.bincount(text, labels != labels[first][text]) > 0  # its copies disagree on the label
    candidates = generator.permutation(text[np.sort(first[~disputed])])
    candidates = candidates[np.argsort(labels[first][candidates], kind="stable")]
    sizes = np.bincount(labels)
    ends = np.cumsum(np.bincount(labels[first][candidates], minlength=len(sizes)))
    share = min(DEV_SHARE, DEV_MOST / len(labels))
    in_dev = np.zeros(len(first), bool)
    for size, members in zip(sizes, np.split(candidates, ends[:-1]), strict=True):
        room = round(share * size)
        for member in members:
            if not room:
                break
            if copies[member] <= room:
                in_dev[member] = True
                room -= copies[member]
    return in_dev[text]


def first_of_each(digests: np.ndarray) -> np.ndarray:
    """Marks the first document of each distinct text."""
    first = np.zeros(len(digests), bool)
    first[np.unique(digests, return_index=True)[1]] = True
    return first


def draw_folds(labels: np.ndarray, digests: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each document's stratified fold. Copies of a text share one. The only text of a class gets -1: it is in none."""
    _, first, text = np.unique(digests, return_index=True, return_inverse=True)
    disputed = np.bincount(text, labels != labels[first][text]) > 0
    scarce = np.bincount(labels[first][~disputed], minlength=labels.max() + 1) < 2
    kept = np.bincount(text, scarce[labels]) > 0
    dealt = np.random.default_rng(seed).permutation(text[np.sort(first[~kept])])
    dealt = dealt[np.argsort(labels[first][dealt], kind="stable")]
    fold = np.full(len(first), -1)
    fold[dealt] = np.arange(len(dealt)) % folds
    return fold[text]
