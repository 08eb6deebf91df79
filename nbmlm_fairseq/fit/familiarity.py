"""Summarises some labelled texts, so that a new one can be measured against them. See ``classifier/scope.py``.

The nearest training text would be as good a measure, but the model would then hold every text's features, from which
the text can be read back. So nothing here is of one text alone: the caller gives one of each set of near-copies.
The settings were chosen on the train sides of Banking77, TREC, AG News and the emotion tweets.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifier.scope import Geometry, Lexicon
from nbmlm_fairseq.evaluation.kinds import OneLabel
from nbmlm_fairseq.linear.dense import DenseRegression
from nbmlm_fairseq.tokens.words import LATEST_RULE, split_words

_TEXTS_FOR_A_MEAN = 2
_TEXTS_FOR_A_DIRECTION = 4
_MOST_DIRECTIONS = 8  # of a class, and of all texts
_MOST_DIRECTIONS_IN_ALL = 1024  # with the next two, this keeps the file within a few megabytes
_MOST_AXES = 128
_MOST_CLASSES_FOR_A_HEAD = 256
_SHRINKAGE = 1.5  # so many times their mean is added to the variances within the classes
_C = 10.0
_MOST_WORDS = 100_000
_TINY = 1e-6


def geometry_of(features: np.ndarray, labels: np.ndarray, strangers: np.ndarray, emphasis: np.ndarray) -> Geometry:
    """``features`` and ``strangers`` have a row for each text. ``emphasis`` says how much each feature counts."""
    centre = features.mean(axis=0)
    spread = np.sqrt((features.var(axis=0) * emphasis**2).mean())
    factors = emphasis / max(spread, _TINY)
    rows, strangers = (((own - centre) * factors).astype(np.float32) for own in (features, strangers))
    length = np.sqrt(rows.shape[1])  # of a typical row

    classes = [rows[labels == label] for label in np.flatnonzero(np.bincount(labels) >= _TEXTS_FOR_A_MEAN)]
    head, head_bias = _head(rows / length, labels)
    own, own_bias = _against_strangers(rows / length, strangers / length)
    arrays = {
        "centre_F": centre,
        "factors_F": factors,
        "usual_UF": _main_directions(rows, _MOST_DIRECTIONS)[0],
        **_shapes_of(classes or [rows]),
        "head_FC": head / length,
        "head_bias_C": head_bias,
        "own_F": own / length,
        "own_bias": own_bias,
    }
    return Geometry(**{name: np.asarray(array, np.float32) for name, array in arrays.items()})


def _shapes_of(classes: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the axes of linear discriminant analysis, and each class's mean and main directions."""
    means = np.array([rows.mean(axis=0) for rows in classes])
    deviations = [rows - mean for rows, mean in zip(classes, means, strict=True)]
    pooled = np.vstack(deviations)
    variances, vectors = np.linalg.eigh(pooled.T @ pooled / len(pooled))
    whitening = vectors / np.sqrt(np.maximum(variances, 0) + _SHRINKAGE * variances.mean() + _TINY)
    means = means @ whitening
    axes = np.linalg.svd(means, full_matrices=False)[2][: np.clip(len(means) - 1, 1, _MOST_AXES)].T

    most = min(_MOST_DIRECTIONS, _MOST_DIRECTIONS_IN_ALL // len(classes))
    directions = np.zeros((len(classes), most, len(whitening)), np.float32)
    trust = np.zeros((len(classes), most, 1))
    for index, own in enumerate(deviations):
        found, strengths = _main_directions(own @ whitening, most)
        directions[index, : len(found)] = found
        trust[index, : len(found), 0] = strengths / (strengths + 1)
    used = np.flatnonzero(trust.any(axis=(0, 2)))
    directions, trust = directions[:, used], trust[:, used]
    return {
        "axes_FS": whitening @ axes,
        "means_CS": means @ axes,
        "directions_CRF": directions @ whitening.T,
        "offsets_CR": np.einsum("crf,cf->cr", directions, means),
        "moves_CRS": trust * directions @ axes,
    }


def _main_directions(deviations: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first principal components as rows, and their variances in times the mean variance.

    All rows are first given one length. Otherwise an odd text would get a direction to itself, which would reveal it.
    """
    units = deviations / np.maximum(np.linalg.norm(deviations, axis=1, keepdims=True), _TINY)
    if len(units) > units.shape[1]:  # far quicker, where there are many rows
        variances, vectors = np.linalg.eigh(units.T @ units)
        variances, directions = variances[::-1], vectors.T[::-1]
    else:
        _, singular_values, directions = np.linalg.svd(units, full_matrices=False)
        variances = singular_values**2
    count = min(most, len(units) // _TEXTS_FOR_A_DIRECTION, units.shape[1] // 2)
    return directions[:count], variances[:count] / max(variances.mean(), _TINY)


def _head(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a head of our own, so that the score needs no other part of the classifier, and can be exported."""
    classes = np.flatnonzero(np.bincount(labels) >= _TEXTS_FOR_A_MEAN)
    if not 2 <= len(classes) <= _MOST_CLASSES_FOR_A_HEAD:
        return np.zeros((rows.shape[1], 1)), np.zeros(1)
    is_used = np.isin(labels, classes)
    regression = DenseRegression(rows[is_used], OneLabel(len(classes)))
    head = regression.fit(labels[is_used, None] == classes, np.ones(is_used.sum()), _C)
    return head.weights - head.weights.mean(axis=1, keepdims=True), head.bias - head.bias.mean()


def _against_strangers(rows: Any, strangers: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a regression that is above zero for ``rows``, in which both sides weigh the same. They may be sparse."""
    if strangers.shape[0] < _TEXTS_FOR_A_MEAN or not rows.shape[1]:
        return np.zeros(rows.shape[1]), np.zeros(())
    from sklearn.linear_model import LogisticRegression  # slow to import

    stack: Any = sparse.vstack if sparse.issparse(rows) else np.vstack
    is_own = np.repeat([True, False], [rows.shape[0], strangers.shape[0]])
    regression = LogisticRegression(C=_C, class_weight="balanced", max_iter=1000).fit(stack([rows, strangers]), is_own)
    return regression.coef_[0], regression.intercept_.reshape(())


def lexicon_of(texts: Sequence[str], strangers: Sequence[str]) -> Lexicon:
    word_sets = [sorted(set(split_words(text))) for text in (*texts, *strangers)]
    in_own = Counter(word for words in word_sets[: len(texts)] for word in words)
    in_any = in_own + Counter(word for words in word_sets[len(texts) :] for word in words)
    words = sorted(word for word, count in in_any.most_common(_MOST_WORDS) if count >= _TEXTS_FOR_A_MEAN)

    index = {word: column for column, word in enumerate(words)}
    columns = [[index[word] for word in own if word in index] for own in word_sets]
    counts = [len(own) for own in columns]
    values = np.repeat([max(len(own), 1) ** -0.5 for own in word_sets], counts)
    layout = (values, [column for own in columns for column in own], np.cumsum([0, *counts]))
    rows = sparse.csr_matrix(layout, (len(word_sets), len(words)))
    own, own_bias = _against_strangers(rows[: len(texts)], rows[len(texts) :])
    return Lexicon(
        spelled=np.frombuffer(" ".join(words).encode(), np.uint8),
        word_rule=np.array(LATEST_RULE),
        is_known=np.array([in_own[word] >= _TEXTS_FOR_A_MEAN for word in words], bool),
        own=own.astype(np.float32),
        own_bias=own_bias,
    )
