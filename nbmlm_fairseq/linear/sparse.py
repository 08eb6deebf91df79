"""Logistic regressions of each class against the rest, over sparse features, all in one pass.

The method is coordinate descent on the dual problem (Yu, Huang and Lin, 2011). Each document has a *dual* for each
class, which is the size of its part in that class's weights. A step sets one document's duals to their best values.

No library fits several classes at once when each has its own scaling of the features, as Naive Bayes ratios need.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from nbmlm_fairseq.jit import announce_compiling, in_threads, jit
from nbmlm_fairseq.vectors.simd import LANES, load, store

# Given a slice of the columns, this returns the features' factors: a column for each of those, or one for all.
Scaling = Callable[[slice], np.ndarray]

_FEW_COLUMNS = 3  # more are padded to LANES, with which one instruction serves them all
_TOLERANCE = 0.005  # a fit ends with the first pass that changes the duals by less than this share of their sum
_MOST_PASSES = 100
_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 0.1
_SECONDS_TO_COMPILE = 4

_compiled = jit(fastmath=True, error_model="numpy")
_inlined = jit(fastmath=True, error_model="numpy", no_cpython_wrapper=True, forceinline=True)


class _Rows(NamedTuple):
    """A sparse matrix and a dense one, as compiled code takes them. It looks up unsigned indices faster."""

    offsets: np.ndarray
    features: np.ndarray
    values: np.ndarray
    dense: np.ndarray


class _Model(NamedTuple):
    weights: np.ndarray  # sparse features x columns, which may be padded
    gains: np.ndarray  # the squares of their factors, in the same shape
    dense_weights: np.ndarray  # columns x dense features


def same_for_all(factors: np.ndarray) -> Scaling:
    """Return the scaling that gives each feature one factor for all classes."""
    return lambda _: factors[:, None]


def by_column(factors: np.ndarray) -> Scaling:
    """Return the scaling whose factors are those of a matrix, features x columns."""
    return lambda columns: factors[:, columns]


class Regressions:
    """``members`` has a column for each regression, which marks its positive documents. A fit starts from the last."""

    def __init__(self, members: np.ndarray, document_weights: np.ndarray, seed: int, threads: int = 0) -> None:
        self._signs = np.where(members, np.float32(1), np.float32(-1))
        self._document_weights = document_weights
        self._seed = seed
        self._threads = threads
        self._duals: np.ndarray = np.zeros(members.shape, np.float32)

    def fit(
        self, x: sparse.csr_matrix, scaling: Scaling, c: float, dense: Sequence[np.ndarray] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit the scaled ``x``, and the ``dense`` matrices. C is scikit-learn's, but it regularises the bias too.

        Return the weights, with a row for each feature of the unscaled ``x`` and then of ``dense``, and the bias.
        """
        documents, columns = self._signs.shape
        ones = np.ones((documents, 1), np.float32)  # the feature whose weight is the bias
        dense_rows = np.hstack([*dense, ones]).astype(np.float32, copy=False)
        features = x.indices.astype(np.int32, copy=False).view(np.uint32)
        rows = _Rows(x.indptr.astype(np.uint64), features, x.data.astype(np.float32, copy=False), dense_rows)
        weights = np.empty((x.shape[1] + dense_rows.shape[1], columns), np.float32)
        groups = [slice(start, min(start + LANES, columns)) for start in range(0, columns, LANES)]

        def fit_groups(some: slice) -> None:
            for group in groups[some]:
                model = self._fit_group(rows, scaling(group), c, group)
                weights[: x.shape[1], group] = model.weights[:, : group.stop - group.start]
                weights[x.shape[1] :, group] = model.dense_weights.T

        in_threads(fit_groups, len(groups), self._threads)
        return weights[:-1], weights[-1].astype(np.float64)

    def _fit_group(self, rows: _Rows, factors: np.ndarray, c: float, group: slice) -> _Model:
        signs = np.ascontiguousarray(self._signs[:, group])
        documents, columns = signs.shape
        bounds = c * self._document_weights.astype(np.float64)
        duals = np.minimum(self._duals[:, group], bounds[:, None], order="C")
        gains = np.zeros((len(factors), columns if columns <= _FEW_COLUMNS else LANES), np.float32)
        np.square(factors, out=gains[:, :columns], casting="same_kind")
        model = _Model(np.zeros_like(gains), gains, np.zeros((columns, rows.dense.shape[1]), np.float32))
        squared_lengths = _start(rows, model, (duals * signs).astype(np.float32))
        generator = np.random.default_rng(self._seed)
        for _ in range(_MOST_PASSES):
            change = _one_pass(rows, model, generator.permutation(documents), signs, bounds, squared_lengths, duals)
            if change <= _TOLERANCE * duals.sum():
                break
        self._duals[:, group] = duals
        return model


def announce_compiling_the_solver() -> float:
    """Return the seconds that the next fit will spend on compiling, and tell the user of any."""

    def toy_run() -> None:
        regressions = Regressions(np.ones((1, 1), bool), np.ones(1), seed=0, threads=1)
        regressions.fit(sparse.csr_matrix(np.ones((1, 1))), same_for_all(np.ones(1)), c=1.0)

    return announce_compiling("The solver for n-grams", toy_run, _SECONDS_TO_COMPILE)


@_compiled
def _start(rows: _Rows, model: _Model, signed_duals: np.ndarray) -> np.ndarray:
    """Make the weights that belong to the duals. Return the squared length of each row under each column's scaling."""
    documents, columns = signed_duals.shape
    squared_lengths = np.zeros((documents, model.gains.shape[1]), np.float32)
    amounts = np.zeros(model.gains.shape[1], np.float32)
    squares = rows.values * rows.values
    for row in range(documents):
        for column in range(columns):
            amounts[column] = signed_duals[row, column]
        _add_row(rows, row, amounts, model)
        for value in rows.dense[row]:
            squared_lengths[row, 0] += value * value
        for column in range(1, columns):
            squared_lengths[row, column] = squared_lengths[row, 0]
        _add_product(rows, row, squares, model.gains, squared_lengths[row])
    return squared_lengths


@_compiled
def _one_pass(
    rows: _Rows,
    model: _Model,
    order: np.ndarray,
    signs: np.ndarray,
    bounds: np.ndarray,
    squared_lengths: np.ndarray,
    duals: np.ndarray,
) -> float:
    """Take a step for each document. Return the sum of the duals' changes."""
    logits = np.zeros(model.gains.shape[1], np.float32)
    steps = np.zeros(model.gains.shape[1], np.float32)
    change = 0.0
    for row in order:
        _score_row(rows, row, model, logits)
        for column in range(signs.shape[1]):
            sign, old = signs[row, column], duals[row, column]
            new = _best_dual(old, sign * logits[column], squared_lengths[row, column], bounds[row])
            duals[row, column] = new
            steps[column] = sign * (new - old)
            change += abs(new - old)
        _add_row(rows, row, steps, model)
    return change


@_inlined
def _best_dual(old: float, margin: float, squared_length: float, bound: float) -> float:
    """Return ``bound * sigmoid(z)`` for the z at which ``z + margin + squared_length * (that - old)`` is zero.

    Newton's method can circle around the sigmoid's middle, so z is kept on the side of zero that has the root.
    """
    root_is_negative = margin + squared_length * (bound / 2 - old) > 0
    z = -margin
    for _ in range(_NEWTON_STEPS):
        z = min(z, 0.0) if root_is_negative else max(z, 0.0)
        share = 1 / (1 + math.exp(min(-z, 60.0)))
        slope = bound * share * (1 - share)
        step = (z + margin + squared_length * (bound * share - old)) / (1 + squared_length * slope)
        if abs(step) < _NEWTON_TOLERANCE:
            return bound * share - slope * step
        z -= step
    return bound * share


@_inlined
def _score_row(rows: _Rows, row: int, model: _Model, logits: np.ndarray) -> None:
    """Write a document's logits."""
    for column in range(len(model.dense_weights)):
        total = np.float32(0)
        for place in range(rows.dense.shape[1]):
            total += rows.dense[row, place] * model.dense_weights[column, place]
        logits[column] = total
    _add_product(rows, row, rows.values, model.weights, logits)


@_inlined
def _add_product(rows: _Rows, row: int, values: np.ndarray, matrix: np.ndarray, sums: np.ndarray) -> None:
    """Add to ``sums`` the product of a sparse row, which is given those values, and a matrix."""
    entries = range(rows.offsets[row], rows.offsets[row + 1])
    if len(sums) == LANES:
        tile = load(sums, 0, 1)
        for at in entries:
            tile += load(matrix, rows.features[at] * LANES, 1) * values[at]
        store(sums, 0, tile)
        return
    for column in range(len(sums)):
        total = np.float32(0)
        for at in entries:
            total += values[at] * matrix[rows.features[at], column]
        sums[column] += total


@_inlined
def _add_row(rows: _Rows, row: int, amounts: np.ndarray, model: _Model) -> None:
    """Add a document's features to the weights, by an amount for each column."""
    weights, gains, dense_weights = model
    for column in range(len(dense_weights)):
        amount = amounts[column]
        for place in range(rows.dense.shape[1]):
            dense_weights[column, place] += amount * rows.dense[row, place]
    entries = range(rows.offsets[row], rows.offsets[row + 1])
    if len(amounts) == LANES:
        tile = load(amounts, 0, 1)
        for at in entries:
            start = rows.features[at] * LANES
            store(weights, start, load(weights, start, 1) + tile * rows.values[at] * load(gains, start, 1))
        return
    for column in range(len(amounts)):
        for at in entries:
            feature = rows.features[at]
            weights[feature, column] += amounts[column] * rows.values[at] * gains[feature, column]
