"""Imports the library of a format only when a file needs it."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nbmlm_fairseq.errors import NbmlmError


@contextmanager
def reading_with(module: str, packages: str, name: str) -> Iterator[Any]:
    """Yield ``module``, which pip has in ``packages``, and turn whatever it raises into one message about a file."""
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise NbmlmError(f"Reading {name} needs a library. Run: pip install {packages}") from None
    try:
        yield library
    except (NbmlmError, MemoryError):
        raise
    except Exception as error:  # each layer of these formats (zip, XML, Thrift) has exceptions of its own
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise NbmlmError(f"Cannot read {name}: {cause}. Check that it is whole, or export it as CSV.") from None
