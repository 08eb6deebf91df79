"""Results as aligned text."""

from __future__ import annotations

from collections.abc import Sequence


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def table(rows: Sequence[Sequence[object]]) -> str:
    """The first column stands left, the others right. Control characters in users' labels become spaces."""
    cells = [["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  " + "  ".join(line).rstrip() for line in lines)
