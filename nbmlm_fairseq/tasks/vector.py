"""Fits fairseq's loop around document vectors, which take their own steps and need no optimiser."""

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

from nbmlm_fairseq.encoders.devices import require_allotted_gpu
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.run.guard import in_any_process
from nbmlm_fairseq.vectors.tables import in_gigabytes
from nbmlm_fairseq.vectors.training import Trainer

log = logging.getLogger(__name__)

_STOCK_RATE = [0.25]  # fairseq's default for --lr
_IDLE_RATE = [1.0]  # the rate that we give the optimiser, which has nothing to do

_CHECKPOINTS_AT_ONCE = 3  # the best, the last, and the next one while it is written
_EVERY_EPOCH = 1  # as an interval in epochs; this is fairseq's default
_NEVER = 2**31 - 1


def choose_backend(config: Any, asked: str, threads: int) -> str:
    """Return ``kernel`` or ``torch``. The kernel runs in one process on a CPU, and torch runs anywhere."""
    several_processes = config.distributed_training.distributed_world_size > 1
    if asked not in ("auto", "kernel", "torch"):
        raise NbmlmError(f"There is no back end {asked!r}. Choose auto, kernel or torch.")
    if asked == "kernel" and several_processes:
        raise NbmlmError("The kernel runs in one process. Use --threads, or leave out --backend.")
    if asked != "kernel" and not threads and not config.common.cpu:
        require_allotted_gpu()
    backend = asked
    if asked == "auto":
        on_gpu = torch.cuda.is_available() and not config.common.cpu and not threads  # --threads asks for the CPU
        backend = "torch" if several_processes or on_gpu else "kernel"
    if backend == "kernel":
        config.common.cpu = True
    return backend


def log_device_and_update(config: Any, trainer: Trainer) -> None:
    """Log where the run computes, in what precision, and how much one update takes over all processes."""
    on_gpu = torch.cuda.is_available() and not config.common.cpu
    log.info(
        "Training on %s, in fp32, with the n-gram table stored in fp16. An update takes about %s positive pairs",
        torch.cuda.get_device_name() if on_gpu else "the CPU",
        f"{trainer.positives / trainer.steps_per_epoch:,.0f}",
    )


def leave_steps_to_the_task(config: Any) -> None:
    """Switch off whatever fairseq would do to the tables: sending them, casting them and optimising them."""
    config.distributed_training.ddp_backend = "legacy_ddp"  # pytorch_ddp would send the tables at every update
    config.checkpoint.load_checkpoint_on_all_dp_ranks = True
    for precision in ("fp16", "memory_efficient_fp16", "bf16", "memory_efficient_bf16", "amp"):
        config.common[precision] = False
    _use_idle_optimizer(config)
    if config.checkpoint.best_checkpoint_metric == "accuracy":
        config.checkpoint.maximize_best_checkpoint_metric = True


def _use_idle_optimizer(config: Any) -> None:
    """Give fairseq the optimiser and the scheduler that it insists on, although they have nothing to do."""
    if list(config.optimization.lr) not in (_STOCK_RATE, _IDLE_RATE):
        log.warning("--lr has no effect: the kernel has its own rates, which fall to zero at --max-epoch")
    config.optimization.lr = _IDLE_RATE
    with open_dict(config):
        for group in ("optimizer", "lr_scheduler"):
            if group in set(config):
                del config[group]  # on a plain assignment, OmegaConf 2.0 would keep the old group's type
        config.optimizer = {"_name": "sgd", "lr": _IDLE_RATE, "momentum": 0.0, "weight_decay": 0.0}
        config.lr_scheduler = {"_name": "fixed", "lr": _IDLE_RATE}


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


def announce_disk(config: Any, checkpoint_bytes: int) -> None:
    """Log how much disk space the checkpoints will take, and refuse a disk that cannot hold even one."""
    if config.checkpoint.no_save:
        return
    folder = Path(config.checkpoint.save_dir)
    folder.mkdir(parents=True, exist_ok=True)  # fairseq makes it in the first process, which may be behind this one
    log.info(
        "A checkpoint takes %s: up to %s in %s%s",
        in_gigabytes(checkpoint_bytes),
        in_gigabytes(_CHECKPOINTS_AT_ONCE * checkpoint_bytes),
        folder,
        "" if config.checkpoint.no_epoch_checkpoints else ", and one more for each epoch that is kept",
    )
    free = shutil.disk_usage(folder).free
    if free < checkpoint_bytes:
        raise NbmlmError(
            f"{folder} has {in_gigabytes(free)} free, which is too little for a checkpoint. Choose another --save-dir."
        )


class SaveClock:
    """Has fairseq save and validate at the first end of an epoch after every ``minutes``, and after the last epoch.

    It does so by changing fairseq's two intervals as each epoch ends. An interval that the user has set is kept.
    """

    def __init__(self, config: Any, minutes: float) -> None:
        self._config = config
        self._given_save_interval = config.checkpoint.save_interval
        self._given_validate_interval = config.dataset.validate_interval
        self._seconds = 60 * minutes
        self._last_due = time.monotonic()
        if self._is_timed(self._given_save_interval):
            config.checkpoint.no_epoch_checkpoints = True

    def end_epoch(self, is_last: bool) -> None:
        is_due = in_any_process(time.monotonic() - self._last_due >= self._seconds)
        self._config.checkpoint.save_interval = self._interval(self._given_save_interval, is_due, is_last)
        self._config.dataset.validate_interval = self._interval(self._given_validate_interval, is_due, is_last)
        if is_due:
            self._last_due = time.monotonic()

    def _is_timed(self, given_interval: int) -> bool:
        return self._seconds > 0 and given_interval == _EVERY_EPOCH

    def _interval(self, given_interval: int, is_due: bool, is_last: bool) -> int:
        if is_last:
            return _EVERY_EPOCH
        if self._is_timed(given_interval) and not is_due:
            return _NEVER
        return given_interval
