"""A table of keywords: tokens or words with their scores, and no ids, so that it suits any tokenizer."""

from __future__ import annotations

import csv
import math
from pathlib import Path

from nbmlm_fairseq.corpus.documents import quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.weights.table import HEADER, is_blank_or_comment

_DELIMITERS = ("\t", ",", ";")
_SCORE_IN_A_PLAIN_LIST = 1.0


def read_keywords(path: Path) -> dict[str, float] | None:
    """Return the score of each entry in the column ``token``, or None if the file is a weight table, which has ids."""
    lines = enumerate(TextFile.without_flag(path).lines(), 1)
    number, header = next(((number, line) for number, line in lines if not is_blank_or_comment(line)), (1, ""))
    delimiter = max(_DELIMITERS, key=header.count)
    titles = [cell.lower() for cell in _cells(header, delimiter)]
    if titles[:3] == HEADER[:3]:
        return None
    if "token" not in titles or (len(titles) > 1 and "score" not in titles):
        raise NbmlmError(
            f"{path}, line {number}: the header must name the columns token and score, with a tab between them. For a "
            "plain list of words, put the line `token` first."
        )

    scores: dict[str, float] = {}
    for number, line in lines:
        cells = _cells(line, delimiter)
        if not any(cells):
            continue
        place = f"{path}, line {number}"
        token, score = _token_and_score(titles, cells, place)
        if scores.setdefault(token, score) != score:
            raise NbmlmError(f"{place}: {quoted(token)} has another score above. Keep one row.")
    return scores


def _token_and_score(titles: list[str], cells: list[str], place: str) -> tuple[str, float]:
    if any(cells[len(titles) :]):
        raise NbmlmError(
            f"{place}: the row has more cells than the header. Write a score with a point, as in 1.5, and quote a "
            "token that has the delimiter in it."
        )
    row = dict(zip(titles, cells, strict=False))
    if not row.get("token"):
        raise NbmlmError(f"{place}: the row has no token. Add one, or delete the row.")
    if "score" not in titles:
        return row["token"], _SCORE_IN_A_PLAIN_LIST
    written = row.get("score", "")
    score = _finite_number(written)
    if score is None:
        raise NbmlmError(f"{place}: the score {quoted(written)} is not a finite number. Write it as in 1.5.")
    return row["token"], score


def _cells(line: str, delimiter: str) -> list[str]:
    """Split a line. Between tabs a lone quotation mark is a token, so only a cell that is wholly quoted loses them."""
    if delimiter != "\t":
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
    cells = [cell.strip() for cell in line.split("\t")]
    return [cell[1:-1].replace('""', '"') if len(cell) > 2 and cell[0] == cell[-1] == '"' else cell for cell in cells]


def _finite_number(cell: str) -> float | None:
    try:
        return float(cell) if math.isfinite(float(cell)) else None
    except ValueError:
        return None
