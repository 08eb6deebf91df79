"""Builds a masking scheme for the collator, from its arguments instead of a data directory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.api.inputs import as_class_indices, as_texts
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.checked import CheckedScores
from nbmlm_fairseq.masking.schemes import PMI_MIN_DF, PositionScores, find_scheme, table
from nbmlm_fairseq.masking.schemes.function import FunctionScores
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import Pretrained
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.scores import NaiveBayes, token_importance

_TEXTS_AT_ONCE = 1000


@dataclass(frozen=True, eq=False)
class TextsInMemory:
    """Offers a scheme what a data directory would. ``masking.schemes.SchemeData`` is its type."""

    subwords: Pretrained
    texts: Any
    labels: Any
    min_df: int | None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.subwords.vocabulary

    @property
    def has_labels(self) -> bool:
        return self.labels is not None

    def items(self, name: str) -> Ragged:
        return self._items

    def labelled(self, split: str) -> tuple[Ragged, np.ndarray]:
        if self.texts is None or self.labels is None:
            raise NbmlmError("Give either texts and labels, or weights: a table from `nbmlm preprocess`.")
        return self._items, as_class_indices(self.labels, len(self._items), "labels")

    def scores(self) -> np.ndarray:
        items, labels = self.labelled("train")
        return token_importance(items, labels, self.vocabulary, NaiveBayes(min_df=self.min_df), "min_df").scores

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        return [item[:-1].tolist() for item in self.subwords.encode(texts)]

    @cached_property
    def _items(self) -> Ragged:
        if self.texts is None:
            raise NbmlmError("This masking scheme counts tokens. Give it texts.")
        texts = as_texts(self.texts, "texts")
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return Ragged.concatenate([self.subwords.encode(texts[start : start + _TEXTS_AT_ONCE]) for start in starts])


def scheme_of(masking: Any, data: TextsInMemory) -> PositionScores:
    """Build the scheme from any form that the collator's argument ``masking`` takes."""
    if isinstance(masking, Path):
        return table.build(data, masking)
    if isinstance(masking, str):
        return find_scheme(masking).build(data, {PMI_MIN_DF.name: data.min_df})
    if callable(masking):
        name = getattr(masking, "__name__", "that you gave")
        return CheckedScores(name, FunctionScores(data, masking, name))
    if isinstance(masking, Mapping):
        for word, score in masking.items():
            if not (isinstance(word, str) and isinstance(score, Real) and np.isfinite(float(score))):
                raise NbmlmError(f"masking maps {word!r} to {score!r}. Map words or tokens to finite numbers.")
        return table.from_keywords(data, masking, "masking")
    return _scores_by_id(masking, len(data.vocabulary)).take


def _scores_by_id(masking: Any, size: int) -> np.ndarray:
    try:
        scores = np.asarray(masking, float).copy()
    except (TypeError, ValueError):
        raise NbmlmError("masking must be a scheme's name, a table's path, a dict, an array or a function.") from None
    if scores.ndim != 1 or len(scores) < size or not np.isfinite(scores).all():  # a model may pad its vocabulary
        raise NbmlmError(f"As an array, masking needs one finite score for each of the tokenizer's {size:,} ids.")
    return scores
