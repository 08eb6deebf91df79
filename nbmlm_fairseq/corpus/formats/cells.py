"""Tells what the values of a column look like: numbers, categories or running text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from statistics import fmean

_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_TIME = re.compile(r"\d:\d\d")
_UNSPACED_LETTER = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and Han
_UNSPACED_LETTERS_A_WORD = 4
_COUNTED_CHARACTERS = 500  # the start of a cell is enough to tell a text from a name
_LONGEST_CATEGORY = 60
_LONGEST_TIMESTAMP = 40
_FEWEST_WORDS_OF_TEXT = 3  # on average


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_category(values: Sequence[str]) -> bool:
    """Tell whether the values are short, and come twice or more on average."""
    repeat = len(set(values)) <= len(values) / 2
    return any(values) and repeat and max(map(len, values)) <= _LONGEST_CATEGORY


def words_in(cell: str) -> int:
    """Estimate the number of words at the start of a cell, also in scripts that put no spaces between them."""
    start = cell[:_COUNTED_CHARACTERS]
    return len(start.split()) + len(_UNSPACED_LETTER.findall(start)) // _UNSPACED_LETTERS_A_WORD


def is_wordy(values: Sequence[str]) -> bool:
    """Tell whether the values are running text. A timestamp such as "Mon Apr 06 22:19:45" has words, but is not."""
    if all(_is_timestamp(value) for value in values if value):
        return False
    return fmean(map(words_in, values)) >= _FEWEST_WORDS_OF_TEXT


def is_phrase(cell: str) -> bool:
    """Tell whether a cell has several words, and is no timestamp."""
    return words_in(cell) > 1 and not _is_timestamp(cell)


def _is_timestamp(cell: str) -> bool:
    return len(cell) <= _LONGEST_TIMESTAMP and _TIME.search(cell) is not None
