"""Replaces the data loader inside fairseq's iterator over an epoch, and keeps its order of batches and its state.

The stock one starts new workers for every epoch and every validation, and waits five seconds for the old ones. It holds
at most twenty batches ready, where the paper's update takes 64. And its thread can abort a run that ends mid-epoch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fairseq.data.iterators import CountingIterator, EpochBatchIterator

from nbmlm_fairseq.compat.checks import require

Load = Callable[[Sequence[Sequence[int]]], Iterator[Any]]  # takes each batch's indices, and yields the batches


class EpochIterator(EpochBatchIterator):
    def __init__(self, stock: EpochBatchIterator, load: Load) -> None:
        """Take the place of ``stock``, which has not been iterated over."""
        require(EpochBatchIterator, "_get_iterator_for_epoch", "load batches ahead of the model")
        self.__dict__.update(stock.__dict__)
        self._load = load

    def _get_iterator_for_epoch(
        self, epoch: int, shuffle: bool, fix_batches_to_gpus: bool = False, offset: int = 0
    ) -> CountingIterator | None:
        """Return the epoch's batches from the ``offset``-th on, or None if a resumed epoch has no such batch."""
        batches = self.ordered_batches(epoch, fix_batches_to_gpus, shuffle)
        if offset and offset >= len(batches):
            return None
        if self.skip_remainder_batch:
            batches = batches[:-1]
        return CountingIterator(self._load(batches[offset:]), start=offset, total=len(batches))
