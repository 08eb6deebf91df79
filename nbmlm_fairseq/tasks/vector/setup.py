"""Sets fairseq's config up for a model that takes its own steps."""

from __future__ import annotations

import logging
from typing import Any

import torch
from omegaconf import open_dict

from nbmlm_fairseq.encoders.required_gpu import require_allotted_gpu
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.vectors.training import Trainer

log = logging.getLogger(__name__)

_STOCK_RATE = [0.25]  # fairseq's default for --lr
_IDLE_RATE = [1.0]  # the rate that we give the optimiser, which has nothing to do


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
