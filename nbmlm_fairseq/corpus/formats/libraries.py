"""Imports the library of a format only when a file needs it, and words what libraries raise."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nbmlm_fairseq.errors import NbmlmError


def library(module: str, packages: str, name: str) -> Any:
    """Return the ``module`` that the file ``name`` needs, and which pip has in ``packages``."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise NbmlmError(f"Reading {name} needs a library. Run: pip install {packages}") from None


@contextmanager
def faults_of(name: str, advice: str = "or export it as CSV") -> Iterator[None]:
    """Turn whatever a library raises into one message about a file."""
    try:
        yield
    except (NbmlmError, MemoryError):
        raise
    except Exception as error:  # each layer of these formats (zip, gzip, XML, Thrift) has exceptions of its own
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise NbmlmError(f"Cannot read {name}: {cause}. Check that it is whole, {advice}.") from None
