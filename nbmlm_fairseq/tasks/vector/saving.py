"""When checkpoints of vectors are saved, and whether they fit on the disk. One can take gigabytes."""

from __future__ import annotations

import logging
import shutil
import time
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tasks.run.processes import in_any_process
from nbmlm_fairseq.vectors.tables import in_gigabytes

log = logging.getLogger(__name__)

_CHECKPOINTS_AT_ONCE = 3  # the best, the last, and the next one while it is written
_EVERY_EPOCH = 1  # as an interval in epochs; this is fairseq's default
_NEVER = 2**31 - 1


def announce_disk(config: Any, checkpoint_bytes: int) -> None:
    """Log how much disk space the checkpoints will take, and refuse a disk that cannot hold even one."""
    if config.checkpoint.no_save:
        return
    folder = Path(config.checkpoint.save_dir)
    folder.mkdir(parents=True, exist_ok=True)  # fairseq makes it in the first process, which may be behind this one
    log.info(
        "A checkpoint takes %s: up to %s in %s%s",
        in_gigabytes(checkpoint_bytes),
        in_gigabytes(_CHECKPOINTS_AT_ONCE * checkpoint_bytes),
        folder,
        "" if config.checkpoint.no_epoch_checkpoints else ", and one more for each epoch that is kept",
    )
    free = shutil.disk_usage(folder).free
    if free < checkpoint_bytes:
        raise NbmlmError(
            f"{folder} has {in_gigabytes(free)} free, which is too little for a checkpoint. Choose another --save-dir."
        )


class SaveClock:
    """Has fairseq save and validate at the first end of an epoch after every ``minutes``, and after the last epoch.

    It does so by changing fairseq's two intervals as each epoch ends. An interval that the user has set is kept.
    """

    def __init__(self, config: Any, minutes: float) -> None:
        self._config = config
        self._given_save_interval = config.checkpoint.save_interval
        self._given_validate_interval = config.dataset.validate_interval
        self._seconds = 60 * minutes
        self._last_due = time.monotonic()
        if self._is_timed(self._given_save_interval):
            config.checkpoint.no_epoch_checkpoints = True

    def end_epoch(self, is_last: bool) -> None:
        is_due = in_any_process(time.monotonic() - self._last_due >= self._seconds)
        self._config.checkpoint.save_interval = self._interval(self._given_save_interval, is_due, is_last)
        self._config.dataset.validate_interval = self._interval(self._given_validate_interval, is_due, is_last)
        if is_due:
            self._last_due = time.monotonic()

    def _is_timed(self, given_interval: int) -> bool:
        return self._seconds > 0 and given_interval == _EVERY_EPOCH

    def _interval(self, given_interval: int, is_due: bool, is_last: bool) -> int:
        if is_last:
            return _EVERY_EPOCH
        if self._is_timed(given_interval) and not is_due:
            return _NEVER
        return given_interval
