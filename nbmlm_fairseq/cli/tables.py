"""Prints results as aligned text."""

from __future__ import annotations

from collections.abc import Sequence

# The headings of the figures that a table of scores may have.
FIGURES = {"accuracy": "accuracy", "error": "error", "macro_f1": "macro-F1", "micro_f1": "micro-F1"}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def table(rows: Sequence[Sequence[object]], names: int = 1) -> str:
    """Return the rows as lines of text. The first ``names`` columns are aligned left, and the others right."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(len(cell) for cell in column) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [
            cell.ljust(width) if column < names else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        lines.append("  " + "  ".join(padded).rstrip())
    return "\n".join(lines)


def _printable(text: str) -> str:
    """Turn control characters into spaces, so that a user's label cannot steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
