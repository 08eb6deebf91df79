"""Limits that no real data set reaches. A file beyond them is refused before it can fill the memory or the disk."""

from __future__ import annotations

from nbmlm_fairseq.errors import NbmlmError, worded

MOST_CHARACTERS = 20_000_000  # in a document, a line or a JSON value
MOST_NESTING = 100  # levels in a JSON value
MOST_CLASSES = 5000
MOST_EXPANSION = 200  # times the stored size; compression shrinks real text only 3 to 10 times
FREE_EXPANSION = 1 << 28  # bytes to which any file may expand, however small it is


def too_long(place: str) -> NbmlmError:
    """Return the error for a document, a line or a JSON value that is over the limit."""
    return NbmlmError(
        f"{place}: more than {MOST_CHARACTERS:,} characters in one piece. Look for a quote or a bracket that is not "
        "closed, or for missing line breaks; or split the text."
    )


def check_classes(count: int, source: str) -> None:
    if count > MOST_CLASSES:
        advice = worded("Check --label-column", "Check that it holds the labels")
        raise NbmlmError(f"{source} has {count:,} classes, and the limit is {MOST_CLASSES:,}. {advice}.")


def check_expansion(size: int, stored: int, name: str) -> None:
    """Refuse a file of ``stored`` bytes if ``size``, what it has expanded to so far, is out of proportion."""
    if size > max(FREE_EXPANSION, MOST_EXPANSION * stored):
        raise NbmlmError(
            f"{name} expands to more than {MOST_EXPANSION} times its size. If you trust it, unpack it yourself or "
            "export it as CSV."
        )
