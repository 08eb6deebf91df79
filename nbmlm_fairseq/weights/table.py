"""The weight table: a TSV of Naive Bayes scores that users may read, edit or bring."""

from __future__ import annotations

import logging
import math
import re
from pathlib import Path

import numpy as np

from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.errors import NbmlmError, check_format_version
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.scores import Importance

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FILE_NAME = "nb_weights.tsv"
HEADER = ["id", "token", "score", "docs"]
_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # where str.splitlines would also cut
_ESCAPES = str.maketrans(
    {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", **{c: f"\\u{ord(c):04x}" for c in _BREAKS}}
)


def write_table(path: Path, vocabulary: Vocabulary, importance: Importance) -> None:
    """Rows stand in falling order of score, so the top shows what the labels are about."""
    order = np.argsort(-importance.scores, kind="stable")
    rows = zip(order.tolist(), importance.scores[order].tolist(), importance.docs[order].tolist(), strict=True)
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.write(f"# format_version: {FORMAT_VERSION}\n# dictionary_hash: {vocabulary.hash}\n")
        file.write(f"# min_df: {importance.min_df}\n" + "\t".join(HEADER) + "\n")
        file.writelines(f"{i}\t{vocabulary.symbols[i].translate(_ESCAPES)}\t{s:.9g}\t{docs}\n" for i, s, docs in rows)


def read_table(path: Path, vocabulary: Vocabulary) -> np.ndarray:
    """The score of each id. A row that was deleted scores zero. A folder stands for the table in it."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise NbmlmError(f"{path}: no such weight table. Make one with `nbmlm weights`, and name it in --nb-weights.")
    lines = enumerate(TextFile.open(path, str(path), None).lines(), 1)
    notes: dict[str, str] = {}
    for number, line in lines:
        if note := re.match(r'"?#\s*(\w+):\s*([\w-]+)', line):
            notes[note[1]] = note[2]
        elif line.strip() and not line.lstrip('"').startswith("#"):
            if [cell.strip().lower() for cell in line.split("\t")[:4]] != HEADER:
                raise NbmlmError(f"{path}, line {number}: the header must begin {', '.join(HEADER)}, with tabs.")
            break
    check_format_version(notes.get("format_version", FORMAT_VERSION), FORMAT_VERSION, path)

    by_id: dict[int, float] = {}
    for number, line in lines:
        if not line.strip():
            continue
        cells = line.split("\t")
        try:
            id_, score = int(cells[0]), float(cells[2])
        except (ValueError, IndexError):
            id_, score = -1, math.nan
        if id_ < 0 or not math.isfinite(score):
            raise NbmlmError(f"{path}, line {number}: a row needs an id, a token and a finite score, with tabs.")
        if id_ in by_id:
            raise NbmlmError(f"{path}, line {number}: the id {id_} is repeated. Keep one row for it.")
        by_id[id_] = score

    size = max(by_id, default=-1) + 1
    vocabulary.check(f"The weight table {path}", notes.get("dictionary_hash"), size)
    if size > len(vocabulary):
        raise NbmlmError(f"{path} has the id {size - 1}, which {vocabulary.name} lacks. Remove that row.")
    if len(by_id) < len(vocabulary) - 1:  # a stock dictionary has no <mask>
        log.warning(
            "%s has rows for %s of %s tokens, and the others score zero. If none was deleted, it is cut short",
            *(path, f"{len(by_id):,}", f"{len(vocabulary):,}"),
        )
    scores = np.zeros(len(vocabulary))
    scores[list(by_id)] = list(by_id.values())
    if not scores.any():
        raise NbmlmError(f"All scores in {path} are zero. Make it again with `nbmlm weights` and a lower --min-df.")
    return scores
