"""What a fitted part takes and gives. What two parts say of a document is joined here, by id, and nowhere else.

The 97.42% once published for IMDB came from putting one review's vector beside another review's n-grams.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.join import align


class Texts(NamedTuple):
    ids: Sequence[str]
    texts: Sequence[str]

    @classmethod
    def numbered(cls, texts: Sequence[str]) -> Texts:
        return cls([str(row) for row in range(len(texts))], texts)


@dataclass(frozen=True, eq=False)
class DocumentRows:
    """A matrix with one row a document, and the documents' ids. It holds features, or the logits of the classes."""

    name: str  # for messages
    ids: Sequence[str]
    values: Any  # a numpy array or a sparse matrix
    blank: np.ndarray | None = None  # marks the documents in which no feature was known
    features: np.ndarray | None = None  # what an encoder made of each document, where the values are its logits

    def __post_init__(self) -> None:
        if len(self.ids) != self.values.shape[0]:
            raise NbmlmError(f"{self.name} gave {self.values.shape[0]:,} rows for {len(self.ids):,} ids.")

    def in_order_of(self, ids: Sequence[str]) -> DocumentRows:
        return self._take(ids, align(self.ids, f"The matrix of {self.name}", ids, "the list of documents"))

    def only(self, ids: Sequence[str]) -> DocumentRows:
        """Return the rows of some of the documents."""
        row_of = {id_: row for row, id_ in enumerate(self.ids)}
        return self._take(ids, [row_of[id_] for id_ in ids])

    def _take(self, ids: Sequence[str], rows: Any) -> DocumentRows:
        blank, features = (None if own is None else own[rows] for own in (self.blank, self.features))
        return DocumentRows(self.name, ids, self.values[rows], blank, features)


class FittedPart(Protocol):
    """A part of a fitted classifier. Its logits are scaled already, so those of the parts are simply added."""

    def __call__(self, documents: Texts) -> DocumentRows:
        """Return the logits, with a column for each class."""

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the part's arrays into ``folder``, without pickle, and return what model.json should keep for it."""


def stack_logits(matrices: Sequence[DocumentRows], ids: Sequence[str]) -> np.ndarray:
    """Return the logits as ``[matrix, document, class]``, with the documents in the order of ``ids``."""
    if not all(isinstance(matrix, DocumentRows) for matrix in matrices):
        raise TypeError("Rows without ids cannot be joined. Make DocumentRows of them.")
    return np.stack([matrix.in_order_of(ids).values for matrix in matrices]).astype(np.float64)
