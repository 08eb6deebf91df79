"""Draws of a few labels from the public sets, for evidence.py and teacher.py. Each seed has its own."""

from functools import cache
from typing import NamedTuple

import numpy as np
from common import imdb, read_review, write_records
from suite_sets import SETS, few_labels

_IMDB_TEST_REVIEWS = 5000


class Draw(NamedTuple):
    """Each is an array of rows (text, label)."""

    train: np.ndarray
    dev: np.ndarray
    unlabeled: np.ndarray  # their labels are never written
    test: np.ndarray

    def write(self, name):
        """Write the splits into the cache, and return each one's file by its flag."""
        files = {}
        for flag, rows in zip(("--train", "--valid", "--unlabeled", "--test"), self, strict=True):
            files[flag] = f"{name}.{flag.removeprefix('--')}.jsonl"
            fields = ["text"] if flag == "--unlabeled" else ["text", "label"]
            write_records(files[flag], (dict(zip(fields, row, strict=False)) for row in rows))
        return files


@cache
def _reviews(*folders):
    """Return IMDB's reviews from some folders, in an order that is random and always the same."""
    paths = [path for folder in folders for path in sorted((imdb() / folder).glob("*.txt"))]
    rows = np.array([tuple(read_review(path).values()) for path in paths], object)
    return rows[np.random.default_rng(0).permutation(len(rows))]


def draw(name, a_class, dev_a_class, seed, most_unlabeled=None):
    """Draw labels from a set's train side.

    The unlabelled texts are IMDB's own, and for any other set the rest of its train side.
    """
    if name == "imdb":
        rows = _reviews("train/neg", "train/pos")
        test = _reviews("test/neg", "test/pos")[:_IMDB_TEST_REVIEWS]
    else:
        rows, test, *_ = SETS[name]()
        rows = rows[np.random.default_rng(0).permutation(len(rows))]

    train = few_labels(rows[:, 1], a_class, seed)
    rest = np.delete(rows, train, axis=0)
    dev = few_labels(rest[:, 1], dev_a_class, seed)
    unlabeled = _reviews("train/unsup") if name == "imdb" else np.delete(rest, dev, axis=0)
    return Draw(rows[train], rest[dev], unlabeled[:most_unlabeled], test)
