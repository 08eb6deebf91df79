"""Guards a run's checkpoints: it locks their folder, and makes the saves that fairseq's loop does not.

Those are the snapshots at given updates, and a save when the run is asked to stop. Every process then finishes its
update, the checkpoint is written, and all exit with a status that says that the run is unfinished.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils

from nbmlm_fairseq.compat import loop
from nbmlm_fairseq.compat.exits import plain_errors
from nbmlm_fairseq.files import exclusive, full_disk_explained
from nbmlm_fairseq.tasks.run.processes import wait_for_all_processes
from nbmlm_fairseq.tasks.run.stopping import STOPPED_STATUS, listen_for_signals, stop_is_requested

log = logging.getLogger(__name__)

_locks = ExitStack()  # never closed: they are held until the process ends


@plain_errors()
def guard_the_run(config: Any) -> None:
    """Set the guard up, or warn that this cannot be done. ``config`` is the whole config, if there is one.

    Call this as the run's first epoch begins. Until then there is nothing to lose, so a signal ends the run at once.
    """
    if obstacle := _obstacle(config):
        log.warning(
            "This run will not save when it is told to stop, keep --snapshots or lock its --save-dir, because %s. "
            "For those, train with the fairseq-train or fairseq-hydra-train of fairseq 0.12.2",
            obstacle,
        )
        return
    if loop.is_wrapped():  # by an earlier run in this process
        return
    options = config.checkpoint
    is_first_process = not config.distributed_training.distributed_rank
    # Runs with a suffix write files of different names, so they may share a folder.
    if is_first_process and not options.no_save and not options.checkpoint_suffix:
        _locks.enter_context(exclusive(Path(options.save_dir)))
    loop.wrap_after_update(_after_update)
    listen_for_signals()


def _obstacle(config: Any) -> str | None:
    if config is None:
        return "the task was made without fairseq's whole config"
    if not loop.can_wrap():
        return f"the training loop has no function {loop.AFTER_UPDATE} to wrap"
    if threading.current_thread() is not threading.main_thread():
        return "it is not in Python's main thread"
    return None


def _after_update(
    validate_and_save: Callable[..., Any], config: Any, trainer: Any, task: Any, epoch_iterator: Any, *args: Any
) -> Any:
    """Make our saves around fairseq's ``validate_and_save``, and end the process if it was asked to stop."""
    updates = trainer.get_num_updates()
    must_stop = stop_is_requested()
    with plain_errors(), full_disk_explained(Path(config.checkpoint.save_dir)):
        if updates in getattr(task, "snapshots", ()) and trainer.should_save_checkpoint_on_current_rank:
            _save_snapshot(config.checkpoint, trainer, epoch_iterator)
        if must_stop:  # Save first, as a validation that is due may outlast the grace period.
            checkpoint_utils.save_checkpoint(config.checkpoint, trainer, epoch_iterator, val_loss=None)
        losses, finished = validate_and_save(config, trainer, task, epoch_iterator, *args)
    if must_stop and not finished:
        wait_for_all_processes()  # torchrun ends the others as soon as one exits
        log.warning("Told to stop, after update %d. The same command goes on from the last checkpoint", updates)
        raise SystemExit(STOPPED_STATUS)
    return losses, finished


def _save_snapshot(options: Any, trainer: Any, epoch_iterator: Any) -> None:
    """Save the weights without the optimiser's state. ``options`` is the config's group ``checkpoint``."""
    path = Path(options.save_dir, f"snapshot_{trainer.get_num_updates()}.pt")
    users_choice = options.no_save_optimizer_state
    options.no_save_optimizer_state = True
    trainer.save_checkpoint(str(path), {"train_iterator": epoch_iterator.state_dict()})
    options.no_save_optimizer_state = users_choice
