"""The second paper's ensemble: one logistic regression over the parts' concatenated features."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nbmlm_fairseq.classifiers.blocks import Block, Part, concatenate
from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.classifiers.linear import one_against_rest, scored_classes, widened

MOST_CLASSES = 20  # each class is a fit of its own


class Joint:
    """Scaling a block by s is the same as giving it C times s squared, so each part simply has its own C."""

    def __init__(self, examples: Examples, parts: Mapping[str, Part], weights: np.ndarray, seed: int) -> None:
        self._examples, self._parts, self._weights, self._seed = examples, parts, weights, seed
        self.start = {name: part.joint_c for name, part in parts.items()}

    def fit(self, cs: Mapping[str, float], fold: Fold) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each part's weights for its raw features, and the bias."""
        examples, most = self._examples, max(cs.values())
        features = {name: part.features(fold) for name, part in self._parts.items()}
        ids = examples.labelled.ids
        x = concatenate([feature.centred() for feature in features.values()], ids)[fold.fit]
        columns, bias = [], []
        for label in scored_classes(len(examples.classes)):
            scaling = np.concatenate([f.scaling(label) * (cs[name] / most) ** 0.5 for name, f in features.items()])
            members, weights = examples.labels[fold.fit] == label, self._weights[fold.fit]
            coefficients, intercept = one_against_rest(x, scaling, members, weights, most, self._seed)
            columns.append(coefficients)
            bias.append(intercept)
        ends = np.cumsum([feature.raw.values.shape[1] for feature in features.values()])
        by_part = dict(zip(features, np.split(np.transpose(columns), ends[:-1]), strict=True))
        shift = sum(f.centre @ by_part[name] for name, f in features.items() if f.centre is not None)
        return by_part, widened(np.array(bias) - shift)

    def held_out(self, cs: Mapping[str, float], fold: Fold) -> Block:
        (by_part, logits), ids = self.fit(cs, fold), self._examples.labelled.ids
        for name, part in self._parts.items():
            logits = logits + widened(part.features(fold).raw.in_order_of(ids).values[fold.held] @ by_part[name])
        return Block("joint", self._examples.held_ids(fold), logits)
