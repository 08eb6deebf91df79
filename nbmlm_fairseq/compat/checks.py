"""Finds what a patch needs in fairseq or torch, and says so if it is not there."""

from __future__ import annotations

from typing import Any

from nbmlm_fairseq.errors import NbmlmError

SUPPORTED_VERSION = "0.12.2"
INSTALL_ADVICE = (
    "Install the versions that docs/install.md lists, and fairseq with: "
    f"pip install --no-deps --force-reinstall fairseq=={SUPPORTED_VERSION}"
)


def require(owner: Any, name: str, purpose: str) -> Any:
    """Return an attribute of a module or a class. ``purpose`` completes the sentence "nbmlm needs it to ..."."""
    if not hasattr(owner, name):
        raise NbmlmError(f"{owner.__name__} has no {name}, which nbmlm needs to {purpose}. {INSTALL_ADVICE}")
    return getattr(owner, name)


def replace(owner: Any, name: str, replacement: Any, purpose: str) -> None:
    """Replace an attribute that exists. A plain assignment would also succeed if nothing used that name any more."""
    require(owner, name, purpose)
    setattr(owner, name, replacement)
