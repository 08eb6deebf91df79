"""Patches to how fairseq's processes connect, and to how they send each other a checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils

from nbmlm_fairseq.compat.checks import replace, require


def patch() -> None:
    replace(distributed_utils, "_broadcast_object_slow", _broadcast_object, "resume a run of several processes")
    stock_init = require(distributed_utils, "distributed_init", "run several processes without a GPU")
    distributed_utils.distributed_init = partial(_init_on_any_device, stock_init)


def _broadcast_object(obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    """Return the object of rank ``src_rank``. The stock function uses ``torch.load``, which now refuses most types."""
    objects = [obj]
    torch.distributed.broadcast_object_list(objects, src_rank, group, dist_device)
    return objects[0]


def _init_on_any_device(stock_init: Callable[[Any], Any], cfg: Any) -> Any:
    """Connect the processes. fairseq's default back end, NCCL, needs GPUs, so gloo takes its place on the CPU."""
    if cfg.distributed_training.distributed_backend == "nccl" and (cfg.common.cpu or not torch.cuda.is_available()):
        cfg.distributed_training.distributed_backend = "gloo"
    return stock_init(cfg)
