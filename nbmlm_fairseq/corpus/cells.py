"""What the cells of a table look like: names, numbers, categories or running text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from statistics import fmean

from nbmlm_fairseq.corpus.documents import ReadRequest

# The usual names of columns, as ``fold`` spells them.
TEXT_NAMES = ("text", "reviewtext", "review", "sentence", "body", "content", "comment", "document", "tweet", "message")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "polarity", "target")
SPLIT_WORDS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation"}

_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_TIMESTAMP = re.compile(r".{0,20}\d:\d\d.{0,20}")
_UNSPACED_LETTER = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, kana and Han
_UNSPACED_LETTERS_A_WORD = 4
_COUNTED_CHARACTERS = 500  # the start of a cell is enough to tell a text from a name
_LONGEST_CATEGORY = 60
_FEWEST_WORDS_OF_TEXT = 3  # on average


def fold(name: str) -> str:
    """Spell a column's name without case, spaces, dashes and underscores: "Review_Text" becomes "reviewtext"."""
    return re.sub(r"[\s_\ufeff-]+", "", unicodedata.normalize("NFC", name[:_COUNTED_CHARACTERS])).casefold()


def names_a_column(cells: Iterable[str], request: ReadRequest) -> bool:
    """Tell whether any cell is a known name: a usual one, one that a flag asks for, or one of the train split's."""
    wanted = {fold(name) for name in request.wanted_columns if not name.isdecimal()}
    return not wanted.union(TEXT_NAMES, LABEL_NAMES).isdisjoint(map(fold, cells))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_timestamp(cell: str) -> bool:
    return _TIMESTAMP.fullmatch(cell) is not None


def words_in(cell: str) -> int:
    """Estimate the words at the start of a cell, also in scripts without spaces. A timestamp counts as one."""
    if is_timestamp(cell):
        return 1
    start = cell[:_COUNTED_CHARACTERS]
    return len(start.split()) + len(_UNSPACED_LETTER.findall(start)) // _UNSPACED_LETTERS_A_WORD


def are_phrases(values: Sequence[str]) -> bool:
    """Tell whether most of the values have several words."""
    return sum(words_in(value) > 1 for value in values) > len(values) / 2


def is_category(values: Sequence[str]) -> bool:
    """Tell whether the values are short, and come twice or more on average."""
    repeat = len(set(values)) <= len(values) / 2
    return any(values) and repeat and max(map(len, values)) <= _LONGEST_CATEGORY


def is_wordy(values: Sequence[str]) -> bool:
    return bool(values) and fmean(map(words_in, values)) >= _FEWEST_WORDS_OF_TEXT


def is_running_text(values: Sequence[str]) -> bool:
    return is_wordy(values) and not is_category(values)
