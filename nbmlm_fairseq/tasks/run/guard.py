"""Guards a run's checkpoints: it locks their folder, and makes the saves that fairseq's loop does not.

Those are the snapshots at given updates, and a save when the run is asked to stop. Every process then finishes its
update, the checkpoint is written, and all exit with a status that says that the run is unfinished.

SIGTERM and SIGUSR1 ask a run to stop, and so does the existence of the file named in NBMLM_STOP_FILE. The file serves
Slurm jobs, because torchrun gives its workers only 30 seconds after a signal.

So does the end of the launcher that started a run's processes. Some signals kill a launcher without being passed on:
SIGUSR1 kills torchrun, and either signal kills a ``fairseq-hydra-train`` that has spawned a process for each GPU.
"""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from fairseq import checkpoint_utils

from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.compat.startup import STOP_SIGNALS, terminate_when_the_parent_ends
from nbmlm_fairseq.compat.trainer import AFTER_UPDATE, can_wrap_loop, loop_is_wrapped, wrap_after_update
from nbmlm_fairseq.files import exclusive, full_disk_explained

log = logging.getLogger(__name__)

_locks = ExitStack()  # never closed: they are held until the process ends

STOPPED_STATUS = 128 + signal.SIGTERM  # as a shell reports a process that SIGTERM ended

_signals_received: list[int] = []
_first_parent = os.getppid()  # a process gets another parent when this one ends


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
    if loop_is_wrapped():  # by an earlier run in this process
        return
    options = config.checkpoint
    is_first_process = not config.distributed_training.distributed_rank
    # Runs with a suffix write files of different names, so they may share a folder.
    if is_first_process and not options.no_save and not options.checkpoint_suffix:
        _locks.enter_context(exclusive(Path(options.save_dir)))
    wrap_after_update(_after_update)
    listen_for_signals()


def _obstacle(config: Any) -> str | None:
    if config is None:
        return "the task was made without fairseq's whole config"
    if not can_wrap_loop():
        return f"the training loop has no function {AFTER_UPDATE} to wrap"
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
        in_any_process(False)  # this waits for the others, which torchrun ends as soon as one exits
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


def listen_for_signals() -> None:
    """Note the signals from now on, rather than end at once. Python allows this in the main thread alone."""
    for number in STOP_SIGNALS:
        signal.signal(number, _note_signal)
    if _was_spawned():
        terminate_when_the_parent_ends()
    if hasattr(signal, "sigwaitinfo"):  # macOS and Windows lack it
        os.register_at_fork(after_in_child=_obey_the_parent_alone)


def stop_is_requested() -> bool:
    """Return whether any process of the run was asked to stop. All of them must call this together."""
    stop_file = os.environ.get("NBMLM_STOP_FILE", "")
    return in_any_process(bool(_signals_received) or os.path.exists(stop_file) or _launcher_has_ended())


def _was_spawned() -> bool:
    return multiprocessing.parent_process() is not None


def _launcher_has_ended() -> bool:
    """Return whether torchrun or a spawning fairseq has ended. Any other parent may, as a shell does after nohup."""
    has_launcher = _was_spawned() or "TORCHELASTIC_RUN_ID" in os.environ
    return has_launcher and os.getppid() != _first_parent


def _note_signal(number: int, _frame: Any) -> None:
    _signals_received.append(number)


def _obey_the_parent_alone() -> None:
    """Make a data loader's worker ignore SIGTERM unless its parent sent it.

    torchrun and Slurm signal the workers too, and a worker's death would end the run before it has saved.
    """

    def exit_when_told() -> None:
        while True:
            sender = signal.sigwaitinfo({signal.SIGTERM}).si_pid
            if sender == os.getppid():
                os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=exit_when_told, daemon=True).start()


def in_any_process(condition: bool) -> bool:
    """Return whether the condition holds in any process. Each process waits here until all of them have asked."""
    if not dist.is_initialized():
        return condition
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    shared = torch.tensor(int(condition), device=device)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return bool(shared)
