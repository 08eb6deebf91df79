"""Progress bars on standard error, and durations in words."""

from __future__ import annotations

import logging
import sys

from tqdm import tqdm


def progress(what: str, unit: str, total: int | None = None) -> tqdm:
    """Return a bar that appears only once the work has proved long. In a log file it is redrawn rarely."""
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
