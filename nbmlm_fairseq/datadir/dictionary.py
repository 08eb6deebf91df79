"""fairseq's dict.txt. It lists the ids from 4 up; the first four are implied."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_MASK, FAIRSEQ_SPECIALS, Specials, Vocabulary, one_line

IMPLIED = len(FAIRSEQ_SPECIALS)  # the ids that have no line
_REPEAT = " #fairseq:overwrite"  # without it, fairseq refuses a symbol that it has already seen


def write_dictionary(path: Path, symbols: Sequence[str], counts: np.ndarray) -> None:
    """Write a file from which fairseq's ``Dictionary.load`` gets the same size and, from 4 up, the same ids."""
    seen = set(FAIRSEQ_SPECIALS)
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        for symbol, count in zip(map(one_line, symbols[IMPLIED:]), counts[IMPLIED:].tolist(), strict=True):
            flag = _REPEAT if symbol in seen else ""
            file.write(f"{symbol} {count}{flag}\n")
            seen.add(symbol)


def read_dictionary(path: Path) -> tuple[list[str], list[int]]:
    """Return the symbol and the count of each id, with fairseq's four specials first."""
    if not path.is_file():
        raise NbmlmError(f"{path}: no such file. Give a directory made by `nbmlm preprocess` or `fairseq-preprocess`.")
    symbols = list(FAIRSEQ_SPECIALS)
    counts = [0] * IMPLIED
    with open(path, encoding="utf-8", errors="replace") as file:
        for number, line in enumerate(file, 1):
            symbol, space, count = line.rstrip().removesuffix(_REPEAT).rpartition(" ")
            if not space or not count.isdecimal():
                raise NbmlmError(f"{path}, line {number}: expected a token, a space and a count. Is it a dict.txt?")
            symbols.append(symbol)
            counts.append(int(count))
    return symbols, counts


def read_stock_vocabulary(path: Path) -> Vocabulary:
    """Return the ids that stock ``masked_lm`` uses: those of the file, then ``<mask>``."""
    symbols, _ = read_dictionary(path)
    if FAIRSEQ_MASK not in symbols:
        symbols.append(FAIRSEQ_MASK)
    return Vocabulary(symbols, Specials(mask=symbols.index(FAIRSEQ_MASK)), str(path))
