"""Saves that fairseq's loop does not make: when the job is told to stop, and snapshots at given updates.

SIGTERM, SIGUSR1, or the file named in NBMLM_STOP_FILE asks for a stop. Every process finishes its update, the
checkpoint is written, and they exit with a status that says that the run is unfinished. The file serves Slurm, as
torchrun gives its workers only 30 seconds after a signal.
"""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from fairseq import checkpoint_utils

from nbmlm_fairseq.bridge import run
from nbmlm_fairseq.bridge.processes import in_any_process
from nbmlm_fairseq.files import exclusive, full_disk_explained

log = logging.getLogger(__name__)

STOPPED = 128 + signal.SIGTERM
_received: list[int] = []
_held = ExitStack()  # until the process ends


@run.plain_errors()
def guard_the_run(root: Any) -> None:
    """Call it as an epoch begins. Before the first there is nothing to lose, and a signal ends the process at once."""
    loops = [sys.modules.get(name) for name in ("fairseq_cli.train", "__main__")]
    loops = [loop for loop in loops if isinstance(getattr(loop, "validate_and_save", None), FunctionType)]
    if root is None or not loops or threading.current_thread() is not threading.main_thread():
        return  # not fairseq's own loop, or guarded already
    if not (root.checkpoint.no_save or root.distributed_training.distributed_rank or root.checkpoint.checkpoint_suffix):
        _held.enter_context(exclusive(Path(root.checkpoint.save_dir)))
    for loop in loops:
        vars(loop)["validate_and_save"] = partial(_after_update, vars(loop)["validate_and_save"])
    for name in ("SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: _received.append(number))
    if hasattr(signal, "sigwaitinfo"):
        os.register_at_fork(after_in_child=_obey_the_parent_alone)


def _after_update(stock: Callable[..., Any], cfg: Any, trainer: Any, task: Any, epoch_itr: Any, *args: Any) -> Any:
    updates, folder = trainer.get_num_updates(), Path(cfg.checkpoint.save_dir)
    told = in_any_process(bool(_received) or os.path.exists(os.environ.get("NBMLM_STOP_FILE", "")))
    with run.plain_errors(), full_disk_explained(folder):
        if updates in getattr(task, "snapshots", ()) and trainer.should_save_checkpoint_on_current_rank:
            keeping, cfg.checkpoint.no_save_optimizer_state = cfg.checkpoint.no_save_optimizer_state, True
            trainer.save_checkpoint(str(folder / f"snapshot_{updates}.pt"), {"train_iterator": epoch_itr.state_dict()})
            cfg.checkpoint.no_save_optimizer_state = keeping
        if told:  # before any validation that is due, which may outlast the grace period
            checkpoint_utils.save_checkpoint(cfg.checkpoint, trainer, epoch_itr, None)
        losses, finished = stock(cfg, trainer, task, epoch_itr, *args)
    if told and not finished:
        in_any_process(0)  # torchrun ends the others as soon as one exits
        log.warning("Told to stop, after update %d. The same command goes on from the last checkpoint", updates)
        raise SystemExit(STOPPED)
    return losses, finished


def _obey_the_parent_alone() -> None:
    """torchrun and Slurm signal a loader's workers too, and a worker's death would end the update before the save."""

    def wait() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=wait, daemon=True).start()
