"""Applies the patches that hold for the whole process, whichever task it runs."""

from __future__ import annotations

import sys
from pathlib import Path

from nbmlm_fairseq.compat import arguments, distributed, libraries, logs, precision, saving, updates
from nbmlm_fairseq.compat.exits import plain_errors
from nbmlm_fairseq.exiting import skip_last_collection


@plain_errors()
def apply_patches() -> None:
    saving.patch()
    distributed.patch()
    arguments.patch()
    libraries.patch()
    updates.patch()
    precision.patch()
    logs.patch()
    if Path(sys.argv[0]).name in ("fairseq-train", "fairseq-hydra-train"):
        skip_last_collection()
