"""Which documents are adapted on, held out or left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.corpus.splits import first_of_each
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.workflows.staging import SPLITS, UNLABELED, Sources, Staged

USES = ("train", "valid", "unused", "short", "duplicate")  # the first two name the .bin that holds the text
ADAPTED, HELD_OUT, UNUSED, SHORT, DUPLICATE = range(5)


@dataclass(frozen=True)
class Selection:
    """The filters act on the texts to adapt on. Labelled splits stay whole."""

    dedupe: bool = False
    min_chars: int = 0
    holdout: int | None = None  # None is 5% of the texts, and at most the paper's 1,000
    shards: int = 1

    def uses(self, staged: Staged, sources: Sources) -> np.ndarray:
        """An index into ``USES`` for each document."""
        wanted = np.isin(staged.splits, [SPLITS.index(name) for name in sources.adapted])
        uses = np.where(wanted, ADAPTED, UNUSED).astype(np.int8)
        uses[wanted & (staged.characters < self.min_chars)] = SHORT
        if self.dedupe:
            rows = np.flatnonzero(uses == ADAPTED)
            uses[rows[~first_of_each(staged.digests[rows])]] = DUPLICATE

        rows = np.flatnonzero((uses == ADAPTED) & (staged.characters > 0))
        if not len(rows):
            raise NbmlmError("No text is left to adapt on. Check --text-column, --adapt-on and --min-chars.")
        holdout = min(1000, max(1, len(rows) // 20)) if self.holdout is None else self.holdout
        if holdout >= len(rows):
            raise NbmlmError(
                f"Holding out {holdout:,} of {len(rows):,} texts leaves none to train on. Lower --holdout."
            )
        # As in the paper, spare the task's own texts where there are enough others.
        unlabeled = rows[staged.splits[rows] == UNLABELED]
        pool = unlabeled if len(unlabeled) >= 2 * holdout else rows
        uses[np.random.default_rng([sources.seed, 1]).choice(pool, holdout, replace=False)] = HELD_OUT
        return uses

    def shard_of(self, uses: np.ndarray) -> np.ndarray:
        """The texts to adapt on are dealt out in turn, so every shard is like the whole. The others get -1."""
        if self.shards > (texts := int((uses == ADAPTED).sum())):
            raise NbmlmError(f"{texts:,} texts cannot fill {self.shards:,} shards. Lower --shards.")
        shards = np.full(len(uses), -1, np.int32)
        shards[uses == ADAPTED] = np.arange(texts) % self.shards
        return shards

    @property
    def shard_folders(self) -> list[str]:
        return [".", *(f"shard{number}" for number in range(1, self.shards))]
