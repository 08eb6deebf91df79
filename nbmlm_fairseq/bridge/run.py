"""What a task needs to know of the run around it, which fairseq does not tell it."""

from __future__ import annotations

import logging
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

import torch

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

_LAST = "checkpoint_last.pt"
_IDENTITY = (
    "task._name",
    "task.data",
    "task.masking",
    "task.nb_temperature",
    "task.class_weights",
    "common.seed",
    "model.hf_model",
    "checkpoint.finetune_from_model",
)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends fairseq's command with the message alone, and no traceback."""
    try:
        yield
    except NbmlmError as error:
        raise SystemExit(f"nbmlm: error: {error}") from None


def whole_config(task_config: Any) -> Any:
    """fairseq's whole config, which its loop goes on reading. None if the task was made without one."""
    root = getattr(task_config, "_parent", None)
    return root if root is not None and "checkpoint" in root and "optimization" in root else None


def starting_checkpoint(root: Any) -> tuple[Checkpoint | None, bool]:
    """The checkpoint that fairseq is about to load, and whether its optimiser's state will be loaded too."""
    config = root.checkpoint
    suffix = config.checkpoint_suffix or ""
    last = Path(config.save_dir, f"checkpoint_last{suffix}.pt")
    if config.restore_file != _LAST:
        if config.finetune_from_model:
            raise NbmlmError("--restore-file and --finetune-from-model exclude each other. Keep one.")
        path = config.restore_file.replace(".pt", f"{suffix}.pt")  # were it missing, fairseq would only log that
    elif last.exists():
        _check_same_run(root, checkpoint := Checkpoint(last))
        return checkpoint, not config.reset_optimizer
    elif config.continue_once:
        path = config.continue_once
    else:
        return Checkpoint(config.finetune_from_model) if config.finetune_from_model else None, False
    return Checkpoint(path), not config.reset_optimizer


def adapt_to_cpu(root: Any) -> None:
    """Lets one config serve with and without a GPU."""
    if root.common.bf16 or root.common.amp:  # the shipped configs ask for fp16, which fairseq would apply as well
        root.common.fp16 = False
    if torch.cuda.is_available() and not root.common.cpu:
        return
    if root.common.fp16:
        log.warning("There is no GPU in use, so training is in fp32, not fp16")
        root.common.fp16 = root.common.memory_efficient_fp16 = False
    if str(root.distributed_training.ddp_backend) in ("pytorch_ddp", "c10d"):
        root.distributed_training.ddp_backend = "legacy_ddp"  # fairseq gives the other one a GPU's number


def fork_loader_workers() -> None:
    """Otherwise each worker imports fairseq and gets a copy of the corpus, at every epoch.

    That is the default from Python 3.14 on, and in the processes that fairseq spawns for several GPUs.
    """
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)


def fit_schedule(root: Any, batches: Callable[[int], int], warmup_fraction: float) -> None:
    """Lets a polynomial decay span ``--max-epoch`` epochs. ``batches`` counts those of an epoch."""
    scheduler, optimization = root.lr_scheduler, root.optimization
    if getattr(scheduler, "_name", None) != "polynomial_decay":
        if warmup_fraction:
            raise NbmlmError("--warmup-fraction needs --lr-scheduler polynomial_decay. Else use --warmup-updates.")
        return
    scheduler.total_num_update = scheduler.total_num_update or optimization.max_update
    if not scheduler.total_num_update:
        if not optimization.max_epoch:
            raise NbmlmError("The rate cannot decay over a run without an end. Set --max-update or --max-epoch.")
        total = 0
        for epoch in range(1, optimization.max_epoch + 1):
            accumulated = optimization.update_freq[min(epoch, len(optimization.update_freq)) - 1]
            total += -(-batches(epoch) // (accumulated * root.distributed_training.distributed_world_size))
        scheduler.total_num_update = total
    if not scheduler.warmup_updates:
        scheduler.warmup_updates = round(warmup_fraction * scheduler.total_num_update)
    updates = int(scheduler.total_num_update)
    log.info("The rate warms up for %d updates, and ends its decay at %d", scheduler.warmup_updates, updates)
    if scheduler.warmup_updates >= updates:
        log.warning("The run ends before its warm-up does. Lower --warmup-updates")


def share_batch(root: Any, whole: int) -> None:
    """Keeps an update at ``whole`` samples for any number of processes, or as near as they divide it."""
    size, processes = root.dataset.batch_size, root.distributed_training.distributed_world_size
    if processes == 1 or not size or [size * factor for factor in root.optimization.update_freq] != [whole]:
        return
    pairs = [(batch, max(1, round(whole / processes / batch))) for batch in range(size, size // 4, -1)]
    pairs += [(max(1, min(size, round(whole / processes))), 1)]
    batch, accumulated = min(pairs, key=lambda pair: abs(pair[0] * pair[1] * processes - whole))
    root.dataset.batch_size, root.optimization.update_freq = batch, [accumulated]
    root.dataset.required_batch_size_multiple = 1  # or fairseq would round the batch down to eights


def log_effective_batch(root: Any) -> None:
    size, unit = (
        (root.dataset.batch_size, "samples") if root.dataset.batch_size else (root.dataset.max_tokens, "tokens")
    )
    accumulated, processes = root.optimization.update_freq[0], root.distributed_training.distributed_world_size
    factors = f"{size} a batch x {accumulated} accumulated x {processes} processes"
    log.info("An update takes up to %s %s: %s", f"{size * accumulated * processes:,}", unit, factors)


def _check_same_run(root: Any, last: Checkpoint) -> None:
    """fairseq resumes whatever is in --save-dir, so a second experiment would silently be the first one."""
    saved = last.state.get("cfg") or {}
    processes = _setting(saved.get("distributed_training"), "distributed_world_size")
    place = (last.state.get("extra_state") or {}).get("train_iterator", {}).get("iterations_in_epoch")
    if place and processes not in (None, root.distributed_training.distributed_world_size):
        log.warning(
            "%s is of %d processes. With another number, this epoch repeats or skips texts", last.path, processes
        )
    for group, name in (key.split(".") for key in _IDENTITY):
        before, now = (_setting(config.get(group), name) for config in (saved, root))
        if None in (before, now) or before == now:
            continue
        # The same files may have moved, or be named another way.
        is_path = name in ("data", "hf_model", "finetune_from_model") and Path(now).exists()
        if is_path and (not Path(before).exists() or Path(before).samefile(now)):
            continue
        raise NbmlmError(
            f"{last.path} is of a run with {group}.{name}={before}, not {now}. Give this run its own --save-dir "
            "(checkpoint.save_dir), or name that file in --restore-file to go on with the change."
        )


def _setting(group: Any, name: str) -> Any:
    value = group.get(name) if isinstance(group, dict) else getattr(group, name, None)
    return str(value) if isinstance(value, Enum) else value
