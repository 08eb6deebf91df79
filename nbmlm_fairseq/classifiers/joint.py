"""The second paper's ensemble: one logistic regression over the parts' concatenated features."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.classifiers.join import concatenate_features
from nbmlm_fairseq.classifiers.linear import one_against_rest, scored_classes, widened
from nbmlm_fairseq.classifiers.part import Part

MOST_CLASSES = 20  # each class is a fit of its own, so more would take too long


class JointFit:
    """The paper scales each part's features by some s. That equals multiplying its C by s squared, so each has a C."""

    def __init__(self, examples: Examples, parts: Mapping[str, Part], weights: np.ndarray, seed: int) -> None:
        self._examples = examples
        self._parts = parts
        self._weights = weights
        self._seed = seed
        self.first_cs = {name: part.joint_c for name, part in parts.items()}

    def fit(self, cs: Mapping[str, float], fold: Fold) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Fit on ``fold.fit``, with a C for each part. Return weights for each part's raw features, and a bias."""
        examples = self._examples
        features = {name: part.features(fold) for name, part in self._parts.items()}
        x = concatenate_features([own.centred() for own in features.values()], examples.labelled.ids)[fold.fit]
        largest_c = max(cs.values())
        columns, intercepts = [], []
        for label in scored_classes(len(examples.classes)):
            scaling = np.concatenate(
                [features[name].scaling(label) * (cs[name] / largest_c) ** 0.5 for name in features]
            )
            members = examples.labels[fold.fit] == label
            column, intercept = one_against_rest(x, scaling, members, self._weights[fold.fit], largest_c, self._seed)
            columns.append(column)
            intercepts.append(intercept)
        ends = np.cumsum([own.raw.values.shape[1] for own in features.values()])
        by_part = dict(zip(features, np.split(np.transpose(columns), ends[:-1]), strict=True))
        # The weights were fitted to centred features. The bias takes the centres up, so that they apply to raw ones.
        shift = sum(own.centre @ by_part[name] for name, own in features.items() if own.centre is not None)
        return by_part, widened(np.array(intercepts) - shift)

    def held_out_logits(self, cs: Mapping[str, float], fold: Fold) -> np.ndarray:
        by_part, logits = self.fit(cs, fold)
        for name, part in self._parts.items():
            features = part.features(fold).raw.in_order_of(self._examples.labelled.ids).values
            logits = logits + widened(features[fold.held] @ by_part[name])
        return logits
