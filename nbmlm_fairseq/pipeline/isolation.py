"""Keeps ``fit`` and ``compare`` off the GPUs, by doing their own GPU work in a process that then ends.

A process that has once used a GPU holds some of its memory until it exits, and on a card in exclusive mode it shuts
every other process out. ``multiprocessing`` will not do here: it would run the caller's script again, and it cannot
give a process its own cards.
"""

from __future__ import annotations

import logging
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from nbmlm_fairseq.encoders.running import has_gpu
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.pipeline.running import WHOLE_MACHINE, Allotment

Result = TypeVar("Result")

_CALL = "call.pickle"
_OUTCOME = "outcome.pickle"
_EXPLAINED_ERRORS = (NbmlmError, OSError, MemoryError, KeyboardInterrupt)  # the command has a message for each


def run_isolated(activity: str, work: Callable[[], Result], allotment: Allotment = WHOLE_MACHINE) -> Result:
    """Return ``work()``, which must be picklable. If there is a GPU, it runs in a new process, within the allotment.

    ``activity`` begins the message if that process dies, as in "Timing the encoder".
    """
    if not has_gpu():
        return work()
    # PYTHONSAFEPATH keeps the working directory's files from being imported in place of a library.
    environment = {**allotment.environment(), "PYTHONSAFEPATH": "1"}
    log_level = logging.getLogger("nbmlm_fairseq").getEffectiveLevel()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _CALL).write_bytes(pickle.dumps((work, log_level)))
        status = subprocess.run([sys.executable, "-m", __name__, folder], env=environment).returncode
        if status < 0:
            raise NbmlmError(f"{activity} failed on signal {-status}. If memory ran out, choose a smaller encoder.")
        if status > 0:
            raise NbmlmError(f"{activity} failed, for the reason above. `nbmlm doctor` checks the installation.")
        outcome = pickle.loads(Path(folder, _OUTCOME).read_bytes())
    if isinstance(outcome, _EXPLAINED_ERRORS):
        raise outcome
    return outcome


def _do_the_work(folder: Path) -> None:
    """In the new process, make the call that the folder holds, and leave its result or its error there."""
    try:
        work, log_level = pickle.loads((folder / _CALL).read_bytes())
        log = logging.getLogger("nbmlm_fairseq")
        log.addHandler(logging.StreamHandler())
        log.setLevel(log_level)
        outcome = work()
    except _EXPLAINED_ERRORS as error:
        outcome = error
    (folder / _OUTCOME).write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _do_the_work(Path(sys.argv[1]))
