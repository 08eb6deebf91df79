"""Prints results as aligned text."""

from __future__ import annotations

from collections.abc import Sequence

# The headings of the figures that a table of scores may have.
FIGURES = {"accuracy": "accuracy", "error": "error", "macro_f1": "macro-F1", "micro_f1": "micro-F1"}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Return the rows as lines of text. The first column is aligned to the left, and the others to the right."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    first_width, *widths = (max(len(cell) for cell in column) for column in zip(*cells, strict=True))
    lines = []
    for first, *others in cells:
        padded = [first.ljust(first_width), *(cell.rjust(width) for cell, width in zip(others, widths, strict=True))]
        lines.append("  " + "  ".join(padded).rstrip())
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Turn control characters into spaces, so that a user's label cannot steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
