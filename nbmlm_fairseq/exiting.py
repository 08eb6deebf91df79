"""Lets a command end quickly."""

from __future__ import annotations

import atexit
import gc


def skip_last_collection() -> None:
    """Spare this process Python's search for garbage as it exits, which takes a second or two once torch is imported.

    This is for commands alone. A user's own program may count on that search to close its files.
    """
    atexit.register(gc.freeze)
