"""Listens for a request to stop.

SIGTERM and SIGUSR1 are such requests, and so is the existence of the file named in NBMLM_STOP_FILE. The file serves
Slurm jobs, because torchrun gives its workers only 30 seconds after a signal.

So is the end of the launcher that started a run's processes. Some signals kill a launcher without being passed on:
SIGUSR1 kills torchrun, and either signal kills a ``fairseq-hydra-train`` that has spawned a process for each GPU.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from typing import Any

from nbmlm_fairseq.compat.distributed import STOP_SIGNALS, terminate_when_the_parent_ends
from nbmlm_fairseq.tasks.run.processes import in_any_process

STOPPED_STATUS = 128 + signal.SIGTERM  # as a shell reports a process that SIGTERM ended

_signals_received: list[int] = []
_first_parent = os.getppid()  # a process gets another parent when this one ends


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
