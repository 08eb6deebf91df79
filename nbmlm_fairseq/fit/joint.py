"""The second paper's ensemble: one logistic regression over the parts' concatenated features."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from nbmlm_fairseq.linear.columns import widened
from nbmlm_fairseq.linear.sparse import Regressions, by_column
from nbmlm_fairseq.parts.base import FitContext, Part
from nbmlm_fairseq.parts.examples import Fold

MOST_CLASSES = 20  # with more, the search for the parts' values of C would take longer than all else


class JointFit:
    """The paper scales each part's features by some s. That equals multiplying its C by s squared, so each has a C."""

    def __init__(self, context: FitContext, parts: Mapping[str, Part]) -> None:
        self._context = context
        self._parts = parts
        self._folds: dict[Fold, _FoldFit] = {}
        self.first_cs = {name: part.joint_c for name, part in parts.items() if part.joint_c}

    def fit(self, cs: Mapping[str, float], fold: Fold) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Fit on ``fold.fit``, with a C for each part. Return weights for each part's raw features, and a bias."""
        if fold not in self._folds:
            self._folds[fold] = _FoldFit(self._context, self._parts, fold)
        return self._folds[fold].fit(cs)

    def held_out_logits(self, cs: Mapping[str, float], fold: Fold) -> np.ndarray:
        by_part, bias = self.fit(cs, fold)
        held = self._folds[fold].held_features
        return bias + sum(widened(held[name] @ weights) for name, weights in by_part.items())


class _FoldFit:
    """A fold's features, joined by id, and its regressions, which start from their last fit."""

    def __init__(self, context: FitContext, parts: Mapping[str, Part], fold: Fold) -> None:
        examples, settings = context.examples, context.settings
        members = examples.kind.members(examples.labels[fold.fit])
        self._regressions = Regressions(members, context.weights[fold.fit], settings.seed, settings.threads)
        self.held_features = {}
        self._sparse_factors: dict[str, np.ndarray] = {}  # features x scored classes
        self._dense: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}  # centred rows, their centre, factors
        matrices = [sparse.csr_matrix((len(fold.fit), 0), dtype=np.float32)]
        for name, part in parts.items():
            features = part.features(fold)
            values = features.raw.in_order_of(examples.labelled.ids).values
            self.held_features[name] = values[fold.held]
            if features.centre is None:
                matrices.append(sparse.csr_matrix(values[fold.fit]))
                self._sparse_factors[name] = np.broadcast_to(features.scaling, (values.shape[1], members.shape[1]))
            else:
                self._dense[name] = (values[fold.fit] - features.centre, features.centre, features.scaling)
        self._x = sparse.hstack(matrices, "csr")
        self._columns = members.shape[1]

    def fit(self, cs: Mapping[str, float]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        largest_c = max(cs.values())
        scales = {name: (c / largest_c) ** 0.5 for name, c in cs.items()}
        sparse_factors = {name: scales[name] * factors for name, factors in self._sparse_factors.items()}
        dense_factors = {name: scales[name] * factors for name, (_, _, factors) in self._dense.items()}
        scaling = by_column(np.vstack([np.empty((0, self._columns), np.float32), *sparse_factors.values()]))
        dense = [rows * dense_factors[name].T for name, (rows, _, _) in self._dense.items()]
        weights, bias = self._regressions.fit(self._x, scaling, largest_c, dense)

        factors = sparse_factors | dense_factors  # in the order of the weights
        ends = np.cumsum([len(own) for own in factors.values()])
        by_part = dict(zip(factors, np.split(weights, ends[:-1]), strict=True))
        # The dense features were centred and scaled. The weights and the bias take that up, to apply to raw ones.
        for name, (_, centre, _) in self._dense.items():
            by_part[name] *= dense_factors[name]
            bias -= centre @ by_part[name]
        return by_part, widened(bias)
