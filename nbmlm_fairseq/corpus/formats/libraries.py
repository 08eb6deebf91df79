"""Imports the libraries for Parquet and xlsx, which come with the extra ``tables``, and words their errors."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line


@contextmanager
def reading_with(module: str, packages: str, name: str) -> Iterator[Any]:
    """Yield ``module``, and turn whatever it raises into one message about the file ``name``.

    ``packages`` are what pip must install if the module is missing.
    """
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise NbmlmError(f"Reading {name} needs a library. Run: pip install {packages}") from None
    try:
        yield library
    except (NbmlmError, MemoryError):
        raise
    except Exception as error:  # each layer of these formats (zip, XML, Thrift) has exceptions of its own
        raise NbmlmError(
            f"Cannot read {name}: {first_line(error)}. Check that it is whole, or export it as CSV."
        ) from None
