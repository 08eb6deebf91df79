"""fairseq's loop around a model that takes its own steps."""

from __future__ import annotations

import logging
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset, iterators
from omegaconf import OmegaConf

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.vectors.tables import in_gigabytes

log = logging.getLogger(__name__)

_NEVER = 2**31 - 1
_LEFT_AS_IS = ([0.25], [1.0])  # fairseq's default rate, and ours


class Parts(FairseqDataset):
    """Item ``i`` stands for part ``i`` of an epoch. It holds no data."""

    def __init__(self, parts: int) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return self.parts

    def __getitem__(self, part: int) -> int:
        return part

    def collater(self, samples: list[int]) -> dict[str, int]:
        return {"part": int(samples[0])}

    def in_order(self, epoch: int) -> iterators.EpochBatchIterator:
        batches = np.arange(self.parts)[:, None]
        return iterators.EpochBatchIterator(self, self.collater, batches, epoch=epoch, disable_shuffling=True)


def use_one_cpu_process(root: Any) -> None:
    """Also gives fairseq the optimiser that it insists on, and which has nothing to do."""
    if root.distributed_training.distributed_world_size > 1:
        raise NbmlmError("dv_ngrams_cosine runs in one process. Set --distributed-world-size 1, and use --threads.")
    if list(root.optimization.lr) not in _LEFT_AS_IS:
        log.warning("--lr has no effect: the kernel has its own rates, which fall to zero at --max-epoch")
    root.optimization.lr = [1.0]
    root.common.cpu = True
    for precision in ("fp16", "memory_efficient_fp16", "bf16", "memory_efficient_bf16", "amp"):
        root.common[precision] = False
    root.optimizer = OmegaConf.create({"_name": "sgd", "lr": [1.0], "momentum": 0.0, "weight_decay": 0.0})
    root.lr_scheduler = OmegaConf.create({"_name": "fixed", "lr": [1.0]})
    if root.checkpoint.best_checkpoint_metric == "accuracy":
        root.checkpoint.maximize_best_checkpoint_metric = True


def announce_disk(root: Any, size: int) -> None:
    """The best and the last checkpoint, and the next one while it is written."""
    if root.checkpoint.no_save:
        return
    folder = Path(root.checkpoint.save_dir)
    kept = "" if root.checkpoint.no_epoch_checkpoints else ", and one more for each epoch that is kept"
    log.info("A checkpoint takes %s: up to %s in %s%s", in_gigabytes(size), in_gigabytes(3 * size), folder, kept)
    if (free := shutil.disk_usage(folder).free) < size:
        raise NbmlmError(f"{folder} has {in_gigabytes(free)} free, too little. Choose another --save-dir.")


class SaveClock:
    """Has fairseq save and validate at the first end of an epoch after ``minutes``, and after the last epoch.

    An interval that the user has set is left alone.
    """

    def __init__(self, root: Any, minutes: float) -> None:
        intervals = [(root.checkpoint, "save_interval"), (root.dataset, "validate_interval")]
        self._intervals = [(group, name, group[name]) for group, name in intervals]
        self._timed = minutes > 0
        self._seconds, self._since = 60 * minutes, time.monotonic()
        if self._timed and root.checkpoint.save_interval == 1:
            root.checkpoint.no_epoch_checkpoints = True

    def end_epoch(self, last: bool) -> None:
        due = time.monotonic() - self._since >= self._seconds
        for group, name, given in self._intervals:
            group[name] = 1 if last else _NEVER if self._timed and given == 1 and not due else given
        if due:
            self._since = time.monotonic()
