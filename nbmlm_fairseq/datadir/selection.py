"""Chooses which documents are adapted on, which are held out, and which are left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nbmlm_fairseq.corpus.draws import first_of_each
from nbmlm_fairseq.corpus.sources import Sources
from nbmlm_fairseq.corpus.splits import Catalog, Split
from nbmlm_fairseq.errors import NbmlmError

# What adaptation does with a document, and how the directory spells that. The first two name the .bin that holds it.
ADAPTED, HELD_OUT, UNUSED, SHORT, DUPLICATE = range(5)
USE_NAMES = ("train", "valid", "unused", "short", "duplicate")
NO_SHARD = -1

_MOST_HELD_OUT = 1000  # the paper's number


@dataclass(frozen=True)
class Selection:
    """The flags that filter and divide the texts to adapt on. The labelled splits always stay whole."""

    dedupe: bool = False
    min_chars: int = 0
    holdout: int | None = None  # None holds out 5% of the texts, and at most 1,000
    shards: int = 1

    def uses(self, catalog: Catalog, sources: Sources) -> np.ndarray:
        """Return what adaptation does with each document: ADAPTED, HELD_OUT and so on."""
        wanted = np.isin(catalog.splits, [split for split in Split if str(split) in sources.adapted])
        uses = np.where(wanted, ADAPTED, UNUSED).astype(np.int8)
        uses[wanted & (catalog.characters < self.min_chars)] = SHORT
        if self.dedupe:
            rows = np.flatnonzero(uses == ADAPTED)
            uses[rows[~first_of_each(catalog.digests[rows])]] = DUPLICATE

        with_text = np.flatnonzero((uses == ADAPTED) & (catalog.characters > 0))
        if not len(with_text):
            raise NbmlmError("No text is left to adapt on. Check --text-column, --adapt-on and --min-chars.")
        uses[self._draw_held_out(with_text, catalog, sources.seed)] = HELD_OUT
        return uses

    def _draw_held_out(self, rows: np.ndarray, catalog: Catalog, seed: int) -> np.ndarray:
        holdout = self.holdout
        if holdout is None:
            holdout = min(_MOST_HELD_OUT, max(1, len(rows) // 20))
        if holdout >= len(rows):
            raise NbmlmError(
                f"Holding out {holdout:,} of {len(rows):,} texts leaves none to train on. Lower --holdout."
            )
        # As in the paper, the task's own texts are spared where there are enough others.
        unlabeled = rows[catalog.splits[rows] == Split.UNLABELED]
        candidates = unlabeled if len(unlabeled) >= 2 * holdout else rows
        return np.random.default_rng([seed, 1]).choice(candidates, holdout, replace=False)

    def shard_of(self, uses: np.ndarray) -> np.ndarray:
        """Return each document's shard, or NO_SHARD. Texts are dealt out in turn, so each shard is like the whole."""
        texts = int((uses == ADAPTED).sum())
        if self.shards > texts:
            raise NbmlmError(f"{texts:,} texts cannot fill {self.shards:,} shards. Lower --shards.")
        shards = np.full(len(uses), NO_SHARD, np.int32)
        shards[uses == ADAPTED] = np.arange(texts) % self.shards
        return shards

    @property
    def shard_folders(self) -> list[str]:
        return [".", *(f"shard{number}" for number in range(1, self.shards))]
