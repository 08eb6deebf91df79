"""The dataset that makes fairseq's loop call the task once for each step of an epoch."""

from __future__ import annotations

import numpy as np
from fairseq.data import FairseqDataset, iterators


class EpochSteps(FairseqDataset):
    """Item ``i`` stands for step ``i`` of an epoch. It holds no data, as the trainer of vectors has the texts."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> int:
        return step

    def collater(self, samples: list[int]) -> dict[str, int]:
        (step,) = samples
        return {"step": int(step)}

    def in_order(self, epoch: int) -> iterators.EpochBatchIterator:
        """Return an iterator over the steps. It is not sharded, because every process takes a share of every step."""
        batches_of_one = np.arange(self.steps)[:, None]
        return iterators.EpochBatchIterator(self, self.collater, batches_of_one, epoch=epoch, disable_shuffling=True)
