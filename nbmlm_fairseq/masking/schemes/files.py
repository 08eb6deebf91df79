"""Finds the file that a scheme takes its scores from, so that a change to it can be noticed."""

from __future__ import annotations

import sys
from pathlib import Path

from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, Scheme, function
from nbmlm_fairseq.masking.schemes.own import FunctionName
from nbmlm_fairseq.weights.table import FILE_NAME


def own_file(source: Path | FunctionName) -> Path:
    """Return the table of a user's own scheme, or the module of its function, which is imported for that."""
    if isinstance(source, Path):
        return source
    function.load(source)
    return Path(getattr(sys.modules[source.module], "__file__", None) or "")


def file_of(scheme: Scheme, nb_weights: Path) -> Path | None:
    """Return a scheme's file, if it has one. ``nb_weights`` is the weight table, or the folder that holds it."""
    if scheme.own_source:
        path = own_file(scheme.own_source)
    elif NB_WEIGHTS in scheme.options:
        path = nb_weights
    else:
        return None
    if path.is_dir():
        path = path / FILE_NAME
    return path if path.is_file() else None
