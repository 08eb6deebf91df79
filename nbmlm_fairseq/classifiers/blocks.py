"""What one kind of feature says of some documents. Blocks meet in ``join`` and nowhere else."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nbmlm_fairseq.classifiers.examples import Fold, Texts
from nbmlm_fairseq.corpus.ids import align
from nbmlm_fairseq.errors import NbmlmError


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    ids: Sequence[str]
    logits: np.ndarray  # documents x classes
    blank: np.ndarray | None = None  # marks the documents that have no known feature

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.logits):
            raise NbmlmError(f"The block {self.name} has {len(self.logits):,} rows for {len(self.ids):,} ids.")

    def in_order_of(self, ids: Sequence[str]) -> Block:
        rows = align(self.ids, f"The block {self.name}", ids, "the list of documents")
        return Block(self.name, ids, self.logits[rows], None if self.blank is None else self.blank[rows])


def join(blocks: Sequence[Block], ids: Sequence[str]) -> np.ndarray:
    """``[block, document, class]``, in the order of ``ids``.

    The 97.42% once published for IMDB came from putting one review's vector beside another's n-grams.
    """
    if not all(isinstance(block, Block) for block in blocks):
        raise TypeError("Rows without ids cannot be joined. Make a Block of them.")
    return np.stack([block.in_order_of(ids).logits for block in blocks]).astype(np.float64)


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

    def finish(self, choices: Mapping[str, Choice]) -> Scorer:
        """Fits on all labels."""
