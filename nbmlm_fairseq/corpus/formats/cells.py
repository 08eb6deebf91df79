"""What the values of a column look like."""

from __future__ import annotations

import re
from collections.abc import Sequence
from statistics import fmean

_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and Han
_TIME = re.compile(r"\d:\d\d")


def is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?[\d.,]+\s*", cell) is not None


def is_category(values: Sequence[str]) -> bool:
    return any(values) and len(set(values)) <= len(values) / 2 and max(map(len, values)) <= 60


def words_in(cell: str) -> int:
    """Roughly, and of its start alone."""
    return len(cell[:500].split()) + len(_UNSPACED.findall(cell, 0, 500)) // 4


def is_wordy(values: Sequence[str]) -> bool:
    times = all(len(value) <= 40 and _TIME.search(value) for value in values if value)
    return not times and fmean(map(words_in, values)) >= 3
