"""Patches to how fairseq writes and reads checkpoints."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from nbmlm_fairseq.checkpoints.checkpoint import allow_fairseq_classes
from nbmlm_fairseq.compat.checks import replace, require
from nbmlm_fairseq.compat.exits import plain_errors
from nbmlm_fairseq.files import make_writable_folder


def patch() -> None:
    allow_fairseq_classes()
    stock_copy = require(PathManager, "copy", "keep checkpoint_last.pt whole if a save is cut short")
    PathManager.copy = staticmethod(partial(_copy_atomically, stock_copy))
    replace(checkpoint_utils, "verify_checkpoint_directory", _verify_folder, "check --save-dir")


def _copy_atomically(stock_copy: Callable[..., bool], src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """Copy under a temporary name and then rename, so that a kill leaves the old file whole."""
    is_remote = "://" in src_path or "://" in dst_path
    if is_remote or not overwrite:
        return stock_copy(src_path, dst_path, overwrite)
    temporary = Path(f"{dst_path}.tmp")
    temporary.unlink(missing_ok=True)
    try:
        os.link(src_path, temporary)  # a link spares the time and the disk space of a copy
    except OSError:
        shutil.copyfile(src_path, temporary)
    os.replace(temporary, dst_path)
    return True


@plain_errors()
def _verify_folder(save_dir: str) -> None:
    make_writable_folder(Path(save_dir))
