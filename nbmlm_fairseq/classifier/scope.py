"""The score ``in_scope`` of a model that was fitted with ``--abstain``: how much a text is like the model's own.

A few measures are taken of a text, each higher for a familiar one, and the score is a sigmoid of their weighted sum.
A model with an encoder measures the text's features, and nothing else. Any other measures its words and its logits.
``fit/familiarity.py`` finds the arrays, and ``fit/scope.py`` the weights.
An export computes ``Geometry`` in ``exports/scope.onnxtxt``. Change the two together.

The letters after a name give its shape: N texts, F features, C classes, S axes, and R directions of each class.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbmlm_fairseq.tokens.words import split_words

FILE_NAME = "scope.npz"
THRESHOLD = 0.5
LEAST_DISTANCE = 1.0  # squared; it is added to each, so that lying very near counts for little
_NUMBERS_AT_ONCE = 1 << 22


class Evidence(NamedTuple):
    """What the measures are taken from. Each kind reads only its own fields."""

    texts: Sequence[str] = ()
    logits: np.ndarray = np.empty((0, 1))
    features: np.ndarray = np.empty((0, 1))


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where the training texts lie among an encoder's features. Each array is a summary of several texts."""

    centre_F: np.ndarray
    factors_F: np.ndarray
    usual_UF: np.ndarray  # orthonormal: the few directions in which all texts vary most
    axes_FS: np.ndarray  # they tell the classes apart, and along each a class has about the same spread
    means_CS: np.ndarray
    directions_CRF: np.ndarray  # those in which a class's own texts vary most
    offsets_CR: np.ndarray  # where its mean lies along them
    moves_CRS: np.ndarray  # what a step in one of them is on the axes
    head_FC: np.ndarray  # a logistic regression of the classes, whose logits have a mean of zero
    head_bias_C: np.ndarray
    own_F: np.ndarray  # a logistic regression of the model's own texts against the user's strangers, or zeros
    own_bias: np.ndarray

    def measures(self, evidence: Evidence) -> np.ndarray:
        """Return four columns, as ``_measures`` does."""
        step = max(1, _NUMBERS_AT_ONCE // max(self.means_CS.size, 1))
        starts = range(0, max(len(evidence.features), 1), step)
        return np.vstack([self._measures(evidence.features[start : start + step]) for start in starts])

    def _measures(self, features_NF: np.ndarray) -> np.ndarray:
        rows_NF = (features_NF - self.centre_F) * self.factors_F

        # A near stranger lies between the classes. A class is forgiven the ways in which its own texts differ.
        steps_CNR = rows_NF @ self.directions_CRF.transpose(0, 2, 1) - self.offsets_CR[:, None]
        gaps_CNS = rows_NF @ self.axes_FS - self.means_CS[:, None] - steps_CNR @ self.moves_CRS
        near_a_class = -np.log((gaps_CNS**2).sum(axis=2).min(axis=0) + LEAST_DISTANCE)

        # A far stranger may lie anywhere on those axes, but it is far from all texts in the other directions.
        unusual_NF = rows_NF - rows_NF @ self.usual_UF.T @ self.usual_UF
        near_the_texts = -np.log((unusual_NF**2).sum(axis=1) + LEAST_DISTANCE)

        best_logit = (rows_NF @ self.head_FC + self.head_bias_C).max(axis=1)
        no_stranger = _log_sigmoid(rows_NF @ self.own_F + self.own_bias)
        return np.stack([near_a_class, near_the_texts, best_logit, no_stranger], axis=1)


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The words that two or more texts had."""

    spelled: np.ndarray  # their bytes in UTF-8, with a space between two
    word_rule: np.ndarray
    is_known: np.ndarray  # for each word, whether those texts were the model's own, and not the user's strangers
    own: np.ndarray  # a logistic regression of the model's own texts against those strangers, or zeros
    own_bias: np.ndarray

    @cached_property
    def _index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.spelled.tobytes().decode().split(" "))}

    def measures(self, evidence: Evidence) -> np.ndarray:
        """Return three columns: the share of known words, how far the best logit stands out, and no stranger."""
        known_shares, own_logits = np.zeros((2, len(evidence.texts)))
        for row, text in enumerate(evidence.texts):
            if words := set(split_words(text, int(self.word_rule))):
                listed = sorted(self._index[word] for word in words if word in self._index)
                known_shares[row] = self.is_known[listed].sum() / len(words)
                own_logits[row] = self.own[listed].sum() / np.sqrt(len(words))
        best_logit = evidence.logits.max(axis=1) - evidence.logits.mean(axis=1)
        return np.stack([known_shares, best_logit, _log_sigmoid(own_logits + self.own_bias)], axis=1)


@dataclass(frozen=True, eq=False)
class Scope:
    part: str | None  # the one whose features are measured, if any
    familiar: Geometry | Lexicon
    weights: np.ndarray  # of the measures
    bias: float
    threshold: float = THRESHOLD  # a text whose score is below this gets no label

    def scores(self, evidence: Evidence) -> np.ndarray:
        """Return a number from 0 to 1 for each text. It is no probability."""
        return np.exp(_log_sigmoid(self.familiar.measures(evidence) @ self.weights + self.bias))

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the arrays into a model's folder, and return what model.json should keep."""
        arrays = {name: getattr(self.familiar, name) for name in self.familiar.__dataclass_fields__}
        np.savez_compressed(folder / FILE_NAME, **arrays)
        return {"part": self.part, "weights": self.weights.tolist(), "bias": self.bias, "threshold": self.threshold}

    @classmethod
    def load(cls, folder: Path, saved: dict[str, Any]) -> Scope:
        with np.load(folder / FILE_NAME) as arrays:
            familiar = Geometry(**arrays) if saved["part"] else Lexicon(**arrays)
        return cls(saved["part"], familiar, np.array(saved["weights"]), saved["bias"], float(saved["threshold"]))


def _log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -logits)
