"""The weight table: a TSV of Naive Bayes scores that users may read, edit or bring."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.scores import Importance, NaiveBayes, token_importance

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FILE_NAME = "nb_weights.tsv"
HEADER = ["id", "token", "score", "docs"]

_RARE_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # where str.splitlines would also cut
_ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"})
_ESCAPES.update({ord(character): f"\\u{ord(character):04x}" for character in _RARE_BREAKS})
_NOTE = re.compile(r'"?#\s*(?P<name>\w+):\s*(?P<value>[\w-]+)')  # a spreadsheet may have put the line in quotes

_NumberedLines = Iterator[tuple[int, str]]

_TOKENS_SHOWN = 10


def escaped(symbol: str) -> str:
    """Return a token as a table spells it."""
    return symbol.translate(_ESCAPES)


def is_blank_or_comment(line: str) -> bool:
    return not line.strip() or line.lstrip('"').startswith("#")


def write_table(path: Path, vocabulary: Vocabulary, importance: Importance) -> None:
    """Write a row for each token, the highest score first, so that the top shows what the labels are about."""
    scores = importance.scores.tolist()
    docs = importance.docs.tolist()
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.write(f"# format_version: {FORMAT_VERSION}\n")
        file.write(f"# dictionary_hash: {vocabulary.hash}\n")
        file.write(f"# min_df: {importance.min_df}\n")
        file.write("\t".join(HEADER) + "\n")
        for id_ in np.argsort(-importance.scores, kind="stable").tolist():
            token = escaped(vocabulary.symbols[id_])
            file.write(f"{id_}\t{token}\t{scores[id_]:.9g}\t{docs[id_]}\n")


def read_table(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    """Return the score of each id. An id whose row was deleted scores zero. A folder stands for the table in it."""
    if path.is_dir():
        path = path / FILE_NAME
    if not path.is_file():
        raise NbmlmError(f"{path}: no such weight table. Make one with `nbmlm weights`, and name it in --nb-weights.")
    lines = enumerate(TextFile.without_flag(path).lines(), 1)
    notes = _read_notes_and_header(lines, path)
    check_format_version(notes.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    by_id = _read_rows(lines, path)

    size = max(by_id, default=-1) + 1
    vocabulary.check(f"The weight table {path}", notes.get("dictionary_hash"), size)
    if size > len(vocabulary):
        raise NbmlmError(f"{path} has the id {size - 1}, which {vocabulary.name} lacks. Remove that row.")
    if len(by_id) < len(vocabulary) - 1:  # one row may be missing, as a stock dictionary has no <mask>
        log.warning(
            "%s has rows for %s of %s tokens, and the others score zero. If you deleted no rows, the file is cut short",
            path,
            f"{len(by_id):,}",
            f"{len(vocabulary):,}",
        )
    scores = np.zeros(len(vocabulary))
    scores[list(by_id)] = list(by_id.values())
    if not scores.any():
        raise NbmlmError(f"All scores in {path} are zero. Make it again with `nbmlm weights` and a lower --min-df.")
    return scores


def _read_notes_and_header(lines: _NumberedLines, path: Path) -> dict[str, str]:
    """Read through the header, and return the notes above it, which are lines such as ``# min_df: 50``."""
    notes = {}
    for number, line in lines:
        note = _NOTE.match(line)
        if note:
            notes[note["name"]] = note["value"]
        elif not is_blank_or_comment(line):
            titles = [cell.strip().lower() for cell in line.split("\t")]
            if titles[: len(HEADER)] != HEADER:
                raise NbmlmError(f"{path}, line {number}: the header must begin {', '.join(HEADER)}, with tabs.")
            break
    return notes


def _read_rows(lines: _NumberedLines, path: Path) -> dict[int, float]:
    """Return the score of each id that has a row."""
    by_id: dict[int, float] = {}
    for number, line in lines:
        if not line.strip():
            continue
        try:
            id_cell, _token, score_cell, *_ = line.split("\t")
            id_ = int(id_cell)
            score = float(score_cell)
            well_formed = id_ >= 0 and math.isfinite(score)
        except ValueError:
            well_formed = False
        if not well_formed:
            raise NbmlmError(f"{path}, line {number}: a row needs an id, a token and a finite score, with tabs.")
        if id_ in by_id:
            raise NbmlmError(f"{path}, line {number}: the id {id_} is repeated. Keep one row for it.")
        by_id[id_] = score
    return by_id


def write_weights(
    path: Path, items: Ragged, labels: np.ndarray, vocabulary: Vocabulary, settings: NaiveBayes
) -> Importance:
    """Write the table to ``path``, and log its first tokens, which show at a glance whether the labels make sense."""
    importance = token_importance(items, labels, vocabulary, settings)
    write_table(path, vocabulary, importance)
    scored = np.count_nonzero(importance.scores)
    highest = np.argsort(-importance.scores, kind="stable")[: min(_TOKENS_SHOWN, scored)]
    log.info(
        "Scored %s tokens from %s training documents, with --min-df %d. Highest: %s",
        f"{scored:,}",
        f"{len(items):,}",
        importance.min_df,
        ", ".join(repr(vocabulary.symbols[token]) for token in highest),
    )
    return importance
