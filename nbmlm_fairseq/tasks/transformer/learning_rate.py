"""Fits the learning rate's warm-up and decay to the length of the run."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from typing import Any

from nbmlm_fairseq.compat.configs import registered_name
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.transformer.update_size import batches_an_update

log = logging.getLogger(__name__)


def fit_schedule(config: Any, batches_in_epoch: Callable[[int], int], warmup_fraction: float) -> None:
    """Fill in what the user left out of a polynomial decay, so that it spans --max-update or else --max-epoch."""
    scheduler = config.lr_scheduler
    if registered_name(scheduler) != "polynomial_decay":
        if warmup_fraction:
            raise NbmlmError(
                "--warmup-fraction needs --lr-scheduler polynomial_decay. With another scheduler, use --warmup-updates."
            )
        return
    if not scheduler.total_num_update:
        scheduler.total_num_update = config.optimization.max_update or _updates_in_all_epochs(config, batches_in_epoch)
    if not scheduler.warmup_updates:
        scheduler.warmup_updates = round(warmup_fraction * scheduler.total_num_update)
    total = int(scheduler.total_num_update)
    log.info("The rate warms up for %d updates, and ends its decay at %d", scheduler.warmup_updates, total)
    if scheduler.warmup_updates >= total:
        log.warning("The run ends before its warm-up does. Lower --warmup-updates")


def _updates_in_all_epochs(config: Any, batches_in_epoch: Callable[[int], int]) -> int:
    optimization = config.optimization
    if not optimization.max_epoch:
        raise NbmlmError("The rate cannot decay over a run without an end. Set --max-update or --max-epoch.")
    total = 0
    for epoch in range(1, optimization.max_epoch + 1):
        batches_in_update = batches_an_update(config, epoch) * config.distributed_training.distributed_world_size
        total += math.ceil(batches_in_epoch(epoch) / batches_in_update)
    return total
