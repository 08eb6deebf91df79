"""Fits a run's precision and processes to the machine, so that one config serves with and without a GPU."""

from __future__ import annotations

import logging
import multiprocessing
import sys
from typing import Any

import torch

log = logging.getLogger(__name__)


def fit_to_device(config: Any) -> None:
    common = config.common
    if common.bf16 or common.amp:  # the shipped configs ask for fp16, which fairseq would apply as well
        common.fp16 = False
    if torch.cuda.is_available() and not common.cpu:
        return
    if common.fp16:
        log.warning("There is no GPU in use, so training is in fp32, not fp16")
        common.fp16 = False
        common.memory_efficient_fp16 = False
    # fairseq always passes a GPU's number to torch's own DistributedDataParallel.
    if str(config.distributed_training.ddp_backend) in ("pytorch_ddp", "c10d"):
        config.distributed_training.ddp_backend = "legacy_ddp"


def fork_loader_workers() -> None:
    """Have the data loader fork its workers, so that they share the corpus with this process.

    A worker that is not forked imports fairseq and gets its own copy of the corpus, in every epoch. That is the default
    from Python 3.14 on, and inside the processes that fairseq spawns for several GPUs.
    """
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
