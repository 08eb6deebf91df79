"""The second paper's own classifier: logistic regression over concatenated blocks, tuned for accuracy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.bag import Counts
from nbmlm_fairseq.classifiers.blocks import Block
from nbmlm_fairseq.classifiers.linear import C_GRID, centre_and_length, heads, one_against_rest, scored_classes, widened

_SCALES = (0.25, 1, 4)  # of the first dense block, against the second
_BAG_CS, _DENSE_CS = (1, 10, 100), (1, 8, 64)  # a C for each block is the same as one C and a scale


class Splits(NamedTuple):
    ids: list[str]
    labels: np.ndarray
    train: np.ndarray  # rows
    dev: np.ndarray
    test: np.ndarray


Model = Callable[[np.ndarray], np.ndarray]  # rows to their logits


class Concatenated:
    def __init__(self, splits: Splits, dense: Sequence[Block], bag: Block | None, seed: int) -> None:
        def aligned(block: Block) -> np.ndarray:
            return block.values if block.ids is splits.ids else block.in_order_of(splits.ids).values

        self._splits, self._seed = splits, seed
        self._dense, self._bag = list(map(aligned, dense)), aligned(bag) if bag else None

    def accuracy(self, rows: np.ndarray, refit: bool = False) -> float:
        """On test, of the model that is best on dev. With ``refit``, its setting is fitted on dev's labels too."""
        dev, test, labels = self._splits.dev, self._splits.test, self._splits.labels

        def score(model: Model, held: np.ndarray) -> float:
            return float(np.mean(model(held).argmax(axis=1) == labels[held]))

        candidates = self._models if self._bag is None else self._models_with_bag
        setting, best = max(candidates(rows), key=lambda candidate: score(candidate[1], dev))
        return score(next(candidates(np.union1d(rows, dev), setting))[1] if refit else best, test)

    def _features(self, rows: np.ndarray, scale: float) -> Callable[[np.ndarray], np.ndarray]:
        """Each dense block centred on ``rows``, and brought to a mean length of 1 there."""
        norms = [centre_and_length(block[rows]) for block in self._dense]
        norms[:1] = [(centre, length / scale) for centre, length in norms[:1]]
        known: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        def features(some: np.ndarray) -> np.ndarray:
            if id(some) not in known:
                parts = ((block[some] - c) / length for block, (c, length) in zip(self._dense, norms, strict=True))
                known[id(some)] = some, np.hstack([np.empty((len(some), 0), np.float32), *parts])
            return known[id(some)][1]

        return features

    def _models(
        self, rows: np.ndarray, only: tuple[float, float] | None = None
    ) -> Iterator[tuple[tuple[float, float], Model]]:
        for scale in [only[0]] if only else _SCALES if len(self._dense) > 1 else [1]:
            features = self._features(rows, scale)
            for head in heads(features(rows), self._splits.labels[rows], grid=[only[1]] if only else C_GRID):
                yield (scale, head.c), lambda held, head=head, of=features: of(held) @ head.weights + head.bias  # type: ignore[misc]

    def _models_with_bag(
        self, rows: np.ndarray, only: tuple[float, float] | None = None
    ) -> Iterator[tuple[tuple[float, float], Model]]:
        assert self._bag is not None
        bag, labels, features = self._bag, self._splits.labels[rows], self._features(rows, 1)
        own = bag[rows]
        columns, renumbered = np.unique(own.indices, return_inverse=True)  # the n-grams of these documents alone
        own = sparse.csr_matrix((own.data, renumbered, own.indptr), (len(rows), len(columns)))
        counts, x = Counts(own, labels, 1), sparse.hstack([own, sparse.csr_matrix(features(rows))], "csr", np.float64)
        classes = scored_classes(int(self._splits.labels.max()) + 1)
        ratios, dev = {label: counts.unit_ratios(label) for label in classes}, bag[self._splits.dev][:, columns]
        for bag_c, dense_c in [only] if only else product(_BAG_CS, _DENSE_CS if self._dense else [1]):
            most, fits = max(bag_c, dense_c), []
            for label in classes:
                scaling = (
                    np.r_[ratios[label] * bag_c**0.5, np.full(x.shape[1] - len(columns), dense_c**0.5)] / most**0.5
                )
                fits.append(np.r_[one_against_rest(x, scaling, labels == label, np.ones(len(rows)), most, self._seed)])

            def model(held: np.ndarray, weights: np.ndarray = np.transpose(fits)) -> np.ndarray:  # noqa: B008
                grams = dev if held is self._splits.dev else bag[held][:, columns]
                return widened(
                    grams @ weights[: len(columns)] + features(held) @ weights[len(columns) : -1] + weights[-1]
                )

            yield (bag_c, dense_c), model
