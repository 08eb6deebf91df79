"""Ends one of fairseq's commands with our message. They catch no exception, so any would end in a traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from nbmlm_fairseq.errors import NbmlmError


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an ``NbmlmError`` into an exit with its message alone. This also serves as a decorator."""
    try:
        yield
    except NbmlmError as error:
        raise SystemExit(f"nbmlm: error: {error}") from None
