"""fairseq's loop around a model that takes its own steps."""

from __future__ import annotations

import logging
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import FairseqDataset, iterators
from omegaconf import open_dict

from nbmlm_fairseq.bridge.processes import in_any_process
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
        # Not sharded: every process takes its share of every part.
        return iterators.EpochBatchIterator(self, self.collater, batches, epoch=epoch, disable_shuffling=True)


def choose_backend(root: Any, asked: str, threads: int) -> str:
    """The kernel runs in one process on a CPU, and torch anywhere."""
    several = root.distributed_training.distributed_world_size > 1
    if asked not in ("auto", "kernel", "torch"):
        raise NbmlmError(f"There is no back end {asked!r}. Choose auto, kernel or torch.")
    if asked == "kernel" and several:
        raise NbmlmError("The kernel runs in one process. Use --threads, or leave out --backend.")
    on_gpu = torch.cuda.is_available() and not root.common.cpu and not threads
    backend = asked if asked != "auto" else "torch" if several or on_gpu else "kernel"
    root.common.cpu = root.common.cpu or backend == "kernel"
    return backend


def leave_steps_to_the_task(root: Any) -> None:
    """Also gives fairseq the optimiser that it insists on, and which has nothing to do."""
    root.distributed_training.ddp_backend = "legacy_ddp"  # the other one would send the tables at every update
    root.checkpoint.load_checkpoint_on_all_dp_ranks = True
    if list(root.optimization.lr) not in _LEFT_AS_IS:
        log.warning("--lr has no effect: the kernel has its own rates, which fall to zero at --max-epoch")
    root.optimization.lr = [1.0]
    for precision in ("fp16", "memory_efficient_fp16", "bf16", "memory_efficient_bf16", "amp"):
        root.common[precision] = False
    with open_dict(root):
        for name in {"optimizer", "lr_scheduler"} & set(root):
            del root[name]  # OmegaConf 2.0 would keep its type
        root.optimizer = {"_name": "sgd", "lr": [1.0], "momentum": 0.0, "weight_decay": 0.0}
        root.lr_scheduler = {"_name": "fixed", "lr": [1.0]}
    if root.checkpoint.best_checkpoint_metric == "accuracy":
        root.checkpoint.maximize_best_checkpoint_metric = True


def announce_disk(root: Any, size: int) -> None:
    """The best and the last checkpoint, and the next one while it is written."""
    if root.checkpoint.no_save:
        return
    folder = Path(root.checkpoint.save_dir)
    folder.mkdir(parents=True, exist_ok=True)  # the first process makes it, perhaps later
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
        due = in_any_process(time.monotonic() - self._since >= self._seconds)
        for group, name, given in self._intervals:
            group[name] = 1 if last else _NEVER if self._timed and given == 1 and not due else given
        if due:
            self._since = time.monotonic()
