"""Cuts samples with fairseq's own private function, and replaces the data loader inside its iterator over an epoch.

The stock loader starts new workers for every epoch and every validation, and waits five seconds for the old ones. It
holds at most twenty batches ready, where the paper's update takes 64. Its thread can abort a run that ends mid-epoch.

The stock state only counts one process's batches, so with another number of processes or another batch size, a resumed
epoch repeats or skips samples. Ours also marks the samples that the epoch has used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from fairseq.data import token_block_utils_fast
from fairseq.data.iterators import CountingIterator, EpochBatchIterator, ShardedIterator

from nbmlm_fairseq.compat import require
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.windows import document_spans

Batches = Sequence[Sequence[int]]  # the indices of each batch's samples
Load = Callable[[Batches], Iterator[Any]]  # yields the batches themselves

USED_SAMPLES = "used_samples"  # in the state of an epoch that is under way

_BLANK_LINE_SIZE = 1  # under complete_doc, an item that holds </s> alone separates two documents


class EpochIterator(EpochBatchIterator):
    def __init__(self, stock: EpochBatchIterator, load: Load, batches_an_update: int) -> None:
        """Take the place of ``stock``, which has not been iterated over."""
        require(EpochBatchIterator, "_get_iterator_for_epoch", "load batches ahead of the model")
        self.__dict__.update(stock.__dict__)
        self._load = load
        self._batches_an_update = batches_an_update
        self._loaded_marks: np.ndarray | None = None
        self._batches: Batches = []  # those of all processes that were left when this epoch began or was resumed
        self._first_count = 0  # from which this process counts them

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if state["iterations_in_epoch"]:
            taken = (self.iterations_in_epoch - self._first_count) * self.num_shards
            is_used = ~self._marks_of(self._batches[taken:])
            state[USED_SAMPLES] = {"of": len(is_used), "bits": torch.from_numpy(np.packbits(is_used))}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        marks = state_dict.get(USED_SAMPLES)
        if marks and marks["of"] == len(self.dataset):
            self._loaded_marks = np.unpackbits(marks["bits"].cpu().numpy(), count=marks["of"]).astype(bool)
        super().load_state_dict(state_dict)

    def _get_iterator_for_epoch(
        self, epoch: int, shuffle: bool, fix_batches_to_gpus: bool = False, offset: int = 0
    ) -> CountingIterator | None:
        """Return this process's batches, or None if an epoch is resumed, at ``offset``, with none left."""
        batches = self._shuffled(epoch) if shuffle else list(self.frozen_batches)
        if offset:
            if self._loaded_marks is None:
                batches = batches[offset * self.num_shards :]
            else:
                batches = _without_used(batches, self._loaded_marks)
            if not batches:
                return None
        self._batches = batches
        own = list(ShardedIterator(batches, self.num_shards, self.shard_id, fill_value=[]))
        # fairseq works out from this count how many updates are left, so it must stand for whole updates.
        updates_done = (len(self) - len(own)) // self._batches_an_update if offset else 0
        self._first_count = updates_done * self._batches_an_update
        if self.skip_remainder_batch:
            own = own[:-1]
        return CountingIterator(self._load(own), start=self._first_count, total=self._first_count + len(own))

    def _shuffled(self, epoch: int) -> Batches:
        """Return the batches of all processes, in the order in which the stock iterator deals them out."""
        size = self.num_shards if self.grouped_shuffling else 1
        starts = np.arange(len(self.frozen_batches) // size) * size
        np.random.RandomState(self.seed + epoch).shuffle(starts)
        return list(chain.from_iterable(self.frozen_batches[start : start + size] for start in starts))

    def _marks_of(self, batches: Batches) -> np.ndarray:
        """Return for each sample of the dataset whether it is in one of the batches."""
        marks = np.zeros(len(self.dataset), bool)
        for batch in batches:
            marks[batch] = True
        return marks


def _without_used(batches: Batches, is_used: np.ndarray) -> Batches:
    """Leave out the used samples. If the batch size has changed, some batches are partly used, and those are joined."""
    remaining: list[Sequence[int]] = []
    leftovers: list[int] = []
    for batch in batches:
        unused = [index for index in batch if not is_used[index]]
        if len(unused) == len(batch):
            remaining.append(batch)
            continue
        leftovers += unused
        if len(leftovers) >= len(batch):
            remaining.append(leftovers[: len(batch)])
            leftovers = leftovers[len(batch) :]
    if leftovers:
        remaining.append(leftovers)
    return remaining


def sample_spans(items: Ragged, break_mode: str, window: int) -> np.ndarray:
    """Return where each sample starts and stops in ``items.ids``. They are the samples of stock ``masked_lm``."""
    if break_mode == "eos":
        return document_spans(items.offsets)
    slice_indices = require(token_block_utils_fast, "_get_slice_indices_fast", f"use --sample-break-mode {break_mode}")
    return slice_indices(items.sizes, break_mode, window - 1, _BLANK_LINE_SIZE).reshape(-1, 2)  # <s> takes one place
