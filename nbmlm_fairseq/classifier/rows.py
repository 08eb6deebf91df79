"""Whatever two parts say of the same documents is put side by side here, by id, and nowhere else.

The 97.42% once published for IMDB came from putting one review's vector beside another review's n-grams.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbmlm_fairseq.corpus.ids import align
from nbmlm_fairseq.errors import NbmlmError


@dataclass(frozen=True, eq=False)
class DocumentRows:
    """A matrix with one row a document, and the documents' ids. It holds features, or the logits of the classes."""

    name: str  # for messages
    ids: Sequence[str]
    values: Any  # a numpy array or a sparse matrix
    blank: np.ndarray | None = None  # marks the documents in which no feature was known

    def __post_init__(self) -> None:
        if len(self.ids) != self.values.shape[0]:
            raise NbmlmError(f"{self.name} gave {self.values.shape[0]:,} rows for {len(self.ids):,} ids.")

    def in_order_of(self, ids: Sequence[str]) -> DocumentRows:
        rows = align(self.ids, f"The matrix of {self.name}", ids, "the list of documents")
        return DocumentRows(self.name, ids, self.values[rows], None if self.blank is None else self.blank[rows])

    def only(self, ids: Sequence[str]) -> DocumentRows:
        """Return the rows of some of the documents."""
        row_of = {id_: row for row, id_ in enumerate(self.ids)}
        rows = [row_of[id_] for id_ in ids]
        return DocumentRows(self.name, ids, self.values[rows], None if self.blank is None else self.blank[rows])


def stack_logits(matrices: Sequence[DocumentRows], ids: Sequence[str]) -> np.ndarray:
    """Return the logits as ``[matrix, document, class]``, with the documents in the order of ``ids``."""
    return np.stack(_aligned(matrices, ids)).astype(np.float64)


def _aligned(matrices: Sequence[DocumentRows], ids: Sequence[str]) -> list[Any]:
    if not all(isinstance(matrix, DocumentRows) for matrix in matrices):
        raise TypeError("Rows without ids cannot be joined. Make DocumentRows of them.")
    return [matrix.in_order_of(ids).values for matrix in matrices]
