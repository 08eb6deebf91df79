"""What one kind of feature says of some documents. Blocks meet here, by id, and nowhere else.

The 97.42% once published for IMDB came from putting one review's vector beside another's n-grams.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from nbmlm_fairseq.classifiers.examples import Fold, Texts
from nbmlm_fairseq.classifiers.linear import centre_and_length
from nbmlm_fairseq.corpus.ids import align
from nbmlm_fairseq.errors import NbmlmError


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    ids: Sequence[str]
    values: Any  # a row a document, dense or sparse: features, or the logits of the classes
    blank: np.ndarray | None = None  # marks the documents that have no known feature

    def __post_init__(self) -> None:
        if len(self.ids) != self.values.shape[0]:
            raise NbmlmError(f"The block {self.name} has {self.values.shape[0]:,} rows for {len(self.ids):,} ids.")

    def in_order_of(self, ids: Sequence[str]) -> Block:
        rows = align(self.ids, f"The block {self.name}", ids, "the list of documents")
        return Block(self.name, ids, self.values[rows], None if self.blank is None else self.blank[rows])


def _aligned(blocks: Sequence[Block], ids: Sequence[str]) -> list[Any]:
    if not all(isinstance(block, Block) for block in blocks):
        raise TypeError("Rows without ids cannot be joined. Make a Block of them.")
    return [block.in_order_of(ids).values for block in blocks]


def join(blocks: Sequence[Block], ids: Sequence[str]) -> np.ndarray:
    """Logits as ``[block, document, class]``, in the order of ``ids``."""
    return np.stack(_aligned(blocks, ids)).astype(np.float64)


def concatenate(blocks: Sequence[Block], ids: Sequence[str]) -> sparse.csr_matrix:
    """Features side by side, in the order of ``ids``."""
    return sparse.hstack(list(map(sparse.csr_matrix, _aligned(blocks, ids))), "csr", np.float64)


@dataclass(frozen=True, eq=False)
class Features:
    """A part's features of every labelled document, made with the labels of one fold's fit side."""

    raw: Block
    scaling: Callable[[int], np.ndarray]  # for a class: by feature, what brings centred rows to a mean length of 1
    centre: np.ndarray | None = None

    @classmethod
    def dense(cls, raw: Block, fit: np.ndarray) -> Features:
        centre, length = centre_and_length(raw.values[fit])
        return cls(raw, lambda _: np.full(len(centre), 1 / length), centre)

    def centred(self) -> Block:
        return self.raw if self.centre is None else Block(self.raw.name, self.raw.ids, self.raw.values - self.centre)


class Scorer(Protocol):
    """A fitted part of a classifier. Its logits are scaled already, so the parts' are added."""

    def __call__(self, documents: Texts) -> Block: ...

    def save(self, folder: Path) -> dict[str, Any]:
        """Writes its arrays, and returns its entry in model.json."""


Trials = Callable[[Fold], Iterator[np.ndarray]]  # the held-out logits of a fold, for each C in rising order


@dataclass(frozen=True)
class Choice:
    step: int  # in the block's grid of C
    scale: float


class Part(Protocol):
    """A method while it is tuned. It offers one block or several."""

    blocks: Mapping[str, Trials]
    joint_c: float  # where the search for its C in the joint fit starts

    def features(self, fold: Fold) -> Features: ...

    def finish(self, choices: Mapping[str, Choice], joint: np.ndarray | None = None) -> Scorer:
        """Fits on all labels. ``joint`` is more weights for its raw features, a column for each scored class."""
