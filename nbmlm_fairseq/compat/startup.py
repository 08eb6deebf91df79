"""Applies the patches that hold for the whole process, whichever task it runs."""

from __future__ import annotations

from nbmlm_fairseq.compat import arguments, distributed, libraries, logs, saving, updates
from nbmlm_fairseq.compat.exits import plain_errors


@plain_errors()
def apply_patches() -> None:
    saving.patch()
    distributed.patch()
    arguments.patch()
    libraries.patch()
    updates.patch()
    logs.patch()
