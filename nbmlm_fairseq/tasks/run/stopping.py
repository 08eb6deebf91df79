"""Listens for a request to stop.

SIGTERM and SIGUSR1 are such requests, and so is the existence of the file named in NBMLM_STOP_FILE. The file serves
Slurm jobs, because torchrun gives its workers only 30 seconds after a signal.
"""

from __future__ import annotations

import os
import signal
import threading
from typing import Any

from nbmlm_fairseq.tasks.run.processes import in_any_process

STOPPED_STATUS = 128 + signal.SIGTERM  # as a shell reports a process that SIGTERM ended

_signals_received: list[int] = []


def listen_for_signals() -> None:
    """Note the signals from now on, rather than end at once. Python allows this in the main thread alone."""
    for name in ("SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):  # Windows has no SIGUSR1
            signal.signal(getattr(signal, name), _note_signal)
    if hasattr(signal, "sigwaitinfo"):  # macOS and Windows lack it
        os.register_at_fork(after_in_child=_obey_the_parent_alone)


def stop_is_requested() -> bool:
    """Return whether any process of the run was asked to stop. All of them must call this together."""
    stop_file = os.environ.get("NBMLM_STOP_FILE", "")
    return in_any_process(bool(_signals_received) or os.path.exists(stop_file))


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
