"""Every patch to fairseq, and every use of its private names.

fairseq is archived, so we patch its last release in memory and leave it unmodified on disk. Importing any module of
this package runs the check below, which warns of any other version. A patch whose target is missing says so: with an
error if we cannot work correctly without it, and with a warning if the run only loses speed or a safeguard.

Before fairseq is imported, the top-level module ``_nbmlm_fairseq_hook`` makes that import possible on today's Python
and torch, and silences what fairseq and Hydra print that early. It cannot live here, because ``fairseq-train`` imports
fairseq before it reads ``--user-dir``.

Each module lists its patches, and why they are needed:

- ``startup`` patches fairseq's commands, files and processes, when the user directory is loaded.
- ``trainer`` patches its trainer and its training loop.
- ``adam`` and ``data`` take the place of its optimiser and of its loader.
- ``configs`` reads what its configs keep private.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import fairseq

from nbmlm_fairseq.errors import NbmlmError

SUPPORTED_VERSION = "0.12.2"
INSTALL_ADVICE = (
    "Install the versions that docs/install.md lists, and fairseq with: "
    f"pip install --no-deps --force-reinstall fairseq=={SUPPORTED_VERSION}"
)

if fairseq.__version__ != SUPPORTED_VERSION:
    logging.getLogger(__name__).warning(
        "This is fairseq %s, and nbmlm's patches were written and tested for %s alone. %s",
        fairseq.__version__,
        SUPPORTED_VERSION,
        INSTALL_ADVICE,
    )


def require(owner: Any, name: str, purpose: str) -> Any:
    """Return an attribute of a module or a class. ``purpose`` completes the sentence "nbmlm needs it to ..."."""
    if not hasattr(owner, name):
        raise NbmlmError(f"{owner.__name__} has no {name}, which nbmlm needs to {purpose}. {INSTALL_ADVICE}")
    return getattr(owner, name)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], purpose: str) -> None:
    """Have a function call ``wrapper(stock, ...)``. A plain assignment would succeed even if it were gone."""
    setattr(owner, name, partial(wrapper, require(owner, name, purpose)))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an ``NbmlmError`` into an exit with its message alone. This also serves as a decorator.

    fairseq's commands catch no exception, so any would end in a traceback.
    """
    try:
        yield
    except NbmlmError as error:
        raise SystemExit(f"nbmlm: error: {error}") from None
