"""The time that a command takes: progress bars on standard error, durations in words, and a quick exit."""

from __future__ import annotations

import atexit
import gc
import logging
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def progress(what: str, unit: str, total: int | None = None) -> tqdm:
    """Return a bar that appears only once the work has proved long. In a log file it is redrawn rarely."""
    from tqdm import tqdm  # it is slow to import, and `nbmlm --help` does not need it

    terminal = sys.stderr.isatty()
    return tqdm(
        desc=what,
        unit=f" {unit}",
        total=total,
        delay=1 if terminal else 10,
        mininterval=0.2 if terminal else 10,
        leave=not terminal,
        disable=not logging.getLogger("nbmlm_fairseq").isEnabledFor(logging.INFO),
    )


def duration(seconds: float) -> str:
    """Spell a duration roughly, as in "40 s", "12 minutes" or "2.5 hours"."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"


def skip_last_collection() -> None:
    """Spare this process Python's search for garbage as it exits, which takes a second or two once torch is imported.

    This is for commands alone. A user's own program may count on that search to close its files.
    """
    atexit.register(gc.freeze)
