"""Progress bars on standard error."""

from __future__ import annotations

import logging
import sys

from tqdm import tqdm


def progress(what: str, unit: str, total: int | None = None) -> tqdm:
    """A bar that appears once the work has proved long. In a log file it is drawn rarely."""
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
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
